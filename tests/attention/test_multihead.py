import math

import pytest
import torch
from torch.testing import assert_close

from asrtool.attention.multihead import RelativeSelfAttention, SelfAttention, mask_bias, sinusoids


def test_sinusoids_follow_the_formula_without_a_length_limit():
    table = sinusoids(torch.tensor([3, 6000]), 6)
    waves = (math.sin, math.cos)
    expected = [[wave(t / 10000 ** (2 * i / 6)) for i in range(3) for wave in waves] for t in (3, 6000)]
    assert_close(table, torch.tensor(expected), atol=1e-3, rtol=0)


def test_self_attention_equals_torchs():
    torch.manual_seed(0)
    ours, theirs = SelfAttention(8, 2), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    theirs.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
    theirs.out_proj.load_state_dict(ours.output.state_dict())
    x, real = torch.randn(2, 5, 8), torch.arange(5) < torch.tensor([[5], [3]])
    assert_close(ours(x, mask_bias(real[:, None])), theirs(x, x, x, key_padding_mask=~real)[0])


@pytest.mark.parametrize("frames", [1, 2, 6])
def test_relative_attention_equals_its_definition(frames):
    torch.manual_seed(0)
    attention, x = RelativeSelfAttention(8, 2), torch.randn(3, frames, 8)
    torch.nn.init.normal_(attention.content_bias)
    torch.nn.init.normal_(attention.distance_bias)
    queries, (keys, values) = attention.query(x), attention.key_value(x).chunk(2, -1)
    offsets = torch.arange(frames)[:, None] - torch.arange(frames)
    distances = attention.distance(sinusoids(offsets.flatten(), 8)).view(frames, frames, 8)
    products = (queries + attention.content_bias)[:, :, None] * keys[:, None]
    products = products + (queries + attention.distance_bias)[:, :, None] * distances  # [B, query, key, D]
    weights = (products.unflatten(3, (2, 4)).sum(4) / 2).softmax(2)
    expected = attention.output((weights.repeat_interleave(4, 3) * values[:, None]).sum(2))
    assert_close(attention(x, torch.zeros(3, 1, 1, frames), attention.distances(x, frames)), expected)
