from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from asrtool.attention.recurrent import ATTENTION_KINDS, RecurrentAttention
from asrtool.checkpoints.espnet import rename_attention
from asrtool.checkpoints.translate import Renaming
from asrtool.tensors import Padded, map_tensors, reorder
from tests.tiny import alone, attention_settings, random_frames

FRAME, QUERY, EMBEDDING = 6, 5, 4
every_kind = pytest.mark.parametrize("kind", ATTENTION_KINDS)
pytestmark = pytest.mark.usefixtures("no_grad")


def build(kind, **changes):
    torch.manual_seed(0)
    settings = {key: changes.get(key, value) for key, value in attention_settings(kind).items()}
    return RecurrentAttention(ATTENTION_KINDS[kind](**settings), FRAME, QUERY, EMBEDDING)


def run(attention, encoded, queries, embeddings):
    """Inputs are [steps, B, K, ...]; gives the contexts and the weights of each step."""
    keys = attention.prepare(encoded)
    state, outputs = attention.start(keys, queries.size(2)), []
    for query, embedding in zip(queries, embeddings, strict=True):
        *output, state = attention.step(keys, query, embedding, state)
        outputs.append(output)
    return [torch.stack(column) for column in zip(*outputs, strict=True)]


def test_there_are_fourteen():
    assert len(ATTENTION_KINDS) == 14


@every_kind
def test_five_steps_match_espnet(kind):
    with np.load(Path(__file__).with_name("espnet_outputs.npz")) as file:
        stored = {name: torch.from_numpy(file[name]) for name in file}
    theirs = {name.partition("/")[2]: x for name, x in stored.items() if name.startswith(f"{kind}/")}
    attention = build(kind, max_shift=1)
    renaming = Renaming(theirs)
    rename_attention(renaming, "", "", kind)
    attention.load_state_dict(dict(attention.named_buffers()) | renaming.ours)
    encoded = Padded(stored["frames"], torch.tensor([11, 11]))
    contexts, weights = run(
        attention, encoded, stored["queries"][:, :, None], stored["embeddings"][:, :, None]
    )
    assert_close(contexts[:, :, 0], theirs["contexts"], atol=1e-5, rtol=0)
    assert_close(weights[:, :, 0], theirs["weights"], atol=1e-5, rtol=0)


@every_kind
def test_padding_changes_nothing_and_gets_no_weight(kind):
    attention, encoded = build(kind), random_frames([13, 3, 1], FRAME)
    queries, embeddings = torch.randn(5, 3, 2, QUERY), torch.randn(5, 3, 2, EMBEDDING)
    contexts, weights = run(attention, encoded, queries, embeddings)
    assert_close(weights.sum(-1), torch.ones(5, 3, 2, attention.heads))
    for index, length in enumerate(encoded.lengths):
        row = slice(index, index + 1)
        own_contexts, own_weights = run(attention, alone(encoded, index), queries[:, row], embeddings[:, row])
        assert_close(contexts[:, row], own_contexts)
        assert_close(weights[:, row, ..., :length], own_weights)
        assert not weights[:, row, ..., length:].any()


@every_kind
def test_a_reordered_state_continues_its_parent(kind):
    attention, encoded = build(kind), random_frames([9, 6], FRAME)
    queries, embeddings = torch.randn(5, 2, 3, QUERY), torch.randn(5, 2, 3, EMBEDDING)
    keys = attention.prepare(encoded)
    state, lineage = attention.start(keys, 3), torch.zeros(2, 3, 0, QUERY + EMBEDDING)
    for query, embedding in zip(queries, embeddings, strict=True):
        parent = torch.randint(3, (2, 3))
        state = map_tensors(lambda x, parent=parent: reorder(x, parent), state)
        before = map_tensors(torch.clone, state)
        context, _, after = attention.step(keys, query, embedding, state)
        assert_close(state, before, atol=0, rtol=0)
        state = after
        lineage = torch.cat([reorder(lineage, parent), torch.cat([query, embedding], -1)[:, :, None]], 2)
    replayed, _ = run(attention, encoded, *lineage.movedim(2, 0).split([QUERY, EMBEDDING], -1))
    assert_close(context, replayed[-1])


@pytest.mark.parametrize("kind", ["forward", "forward_ta"])
def test_forward_kinds_move_at_most_max_shift(kind):
    inputs = torch.randn(2, 1, 1, QUERY), torch.randn(2, 1, 1, EMBEDDING)
    _, weights = run(build(kind, max_shift=3), random_frames([12], FRAME), *inputs)
    reached = (weights.flatten(1) > 1e-3).sum(1)
    assert reached.tolist() == [4, 7]


@every_kind
def test_scoring_in_parts_equals_the_whole_pass_with_gradients(kind, monkeypatch):
    inputs = random_frames([13, 3, 8], FRAME), torch.randn(3, 3, 2, QUERY), torch.randn(3, 3, 2, EMBEDDING)
    with torch.enable_grad():
        whole = run(build(kind), *inputs)
    monkeypatch.setattr("asrtool.attention.recurrent.HIDDEN_VALUES_AT_ONCE", 1)
    assert_close(run(build(kind), *inputs), whole)
