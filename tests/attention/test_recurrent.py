from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from asrtool.attention import ATTENTION_KINDS, build_attention
from asrtool.checkpoints.espnet import rename_attention
from asrtool.checkpoints.translate import Renaming
from asrtool.errors import UserError
from asrtool.models.laws import check_attention, run_attention
from asrtool.tensors import Padded
from tests.tiny import attention_settings, random_frames

FRAME, QUERY, EMBEDDING = 6, 5, 4
every_kind = pytest.mark.parametrize("kind", ATTENTION_KINDS)
pytestmark = pytest.mark.usefixtures("no_grad")


def build(kind, **changes):
    torch.manual_seed(0)
    settings = {key: changes.get(key, value) for key, value in attention_settings(kind).items()}
    return build_attention(frame_dim=FRAME, query_dim=QUERY, embedding_dim=EMBEDDING, **settings)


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
    contexts, weights = run_attention(
        attention, encoded, stored["queries"][:, :, None], stored["embeddings"][:, :, None]
    )
    assert_close(contexts[:, :, 0], theirs["contexts"], atol=1e-5, rtol=0)
    assert_close(weights[:, :, 0], theirs["weights"], atol=1e-5, rtol=0)


@every_kind
def test_it_keeps_the_laws(kind):
    check_attention(ATTENTION_KINDS[kind](**attention_settings(kind)))


@pytest.mark.parametrize("kind", ["forward", "forward_ta"])
def test_forward_kinds_move_at_most_max_shift(kind):
    inputs = torch.randn(2, 1, 1, QUERY), torch.randn(2, 1, 1, EMBEDDING)
    _, weights = run_attention(build(kind, max_shift=3), random_frames([12], FRAME), *inputs)
    reached = (weights.flatten(1) > 1e-3).sum(1)
    assert reached.tolist() == [4, 7]


def test_the_factory_names_the_nearest_kind_or_key():
    with pytest.raises(UserError, match="did you mean 'coverage'"):
        build_attention("covrage", FRAME, QUERY, EMBEDDING)
    with pytest.raises(UserError, match="did you mean 'half_width'"):
        build_attention("location", FRAME, QUERY, EMBEDDING, width=3)
