import pytest
import torch
from torch.testing import assert_close

from asrtool.models import subsamplers
from asrtool.tensors import Padded
from tests.tiny import BINS, SUBSAMPLERS, random_frames, tiny_model

every_subsampler = pytest.mark.parametrize("kind", [kind for kind in SUBSAMPLERS if "whisper" not in kind])


@every_subsampler
def test_gradients_are_true_though_padding_is_cleared_behind_autograds_back(kind):
    module, (values, lengths) = (
        tiny_model(subsampler=kind).subsampler.double(),
        random_frames([22, 11], BINS, 7),
    )
    weights = {name: weight.detach().requires_grad_() for name, weight in module.named_parameters()}

    def real_frames(values, *tensors):
        given = dict(zip(weights, tensors, strict=True))
        return torch.func.functional_call(module.train(), given, (Padded(values, lengths),)).zero_padding()

    assert torch.autograd.gradcheck(
        real_frames, (values.double().requires_grad_(), *weights.values()), fast_mode=True
    )


@every_subsampler
def test_decoding_in_parts_equals_the_whole_pass_with_gradients(kind, monkeypatch):
    module, features = tiny_model(subsampler=kind).subsampler, random_frames([22, 15, 11], BINS)
    whole = module(features).zero_padding()
    monkeypatch.setattr(subsamplers, "VALUES_AT_ONCE", 1)
    with torch.no_grad():
        assert_close(module(features).zero_padding(), whole)
