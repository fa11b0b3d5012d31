import pytest
import torch
from torch.testing import assert_close

from asrtool.models import layers
from asrtool.models.layers import Dropout, MaskedBatchNorm, TimeConv
from asrtool.tensors import Padded
from tests.tiny import BINS, ENCODERS, SUBSAMPLERS, alone, random_frames, targets_of, tiny_model

PAIRS = [("none", encoder) for encoder in ENCODERS] + [
    (subsampler, "conformer") for subsampler in SUBSAMPLERS
]
every_pair = pytest.mark.parametrize(("subsampler", "encoder"), sorted(set(PAIRS)))


@every_pair
@pytest.mark.usefixtures("no_grad")
def test_output_depends_on_neither_batch_nor_padding(subsampler, encoder):
    model, features = (
        tiny_model(subsampler=subsampler, encoder=encoder),
        random_frames([41, 30, 9, 8, 7], BINS),
    )
    together = model.encode(features)
    assert together.lengths.tolist() == model.output_lengths(features.lengths).tolist()
    for index in range(5):
        single = model.encode(alone(features, index))
        assert single.values.size(1) == single.lengths == together.lengths[index]
        assert_close(alone(together, index).values, single.values, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_the_encoder_itself_ignores_garbage(encoder):
    module, frames = tiny_model(encoder=encoder).encoder, random_frames([12, 5], BINS)
    assert_close(alone(module(frames), 1).values, module(alone(frames, 1)).values, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.usefixtures("no_grad")
def test_decoding_in_groups_changes_nothing(encoder, monkeypatch):
    module, frames = tiny_model(encoder=encoder).encoder, random_frames([9, 41, 7, 30, 8], BINS)
    whole = module(frames)
    monkeypatch.setattr(layers, "VALUES_AT_ONCE", 30 * module.dim)
    assert_close(module(frames).zero_padding(), whole.zero_padding(), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("grad", [False, True])
def test_time_convolution_is_torchs_in_either_layout(groups, grad):
    conv, x = TimeConv(4, 4, 3, stride=2, dilation=2, groups=groups), torch.randn(2, 9, 4, requires_grad=grad)
    expected = torch.conv1d(x.transpose(1, 2), conv.weight, conv.bias, 2, 2, 2, groups).transpose(1, 2)
    assert_close(conv(x, torch.ones(2, 9, dtype=torch.bool)), expected)


@every_pair
def test_training_statistics_never_see_padding(subsampler, encoder):
    features = random_frames([33, 18], BINS)
    longer = Padded(torch.nn.functional.pad(features.values, (0, 0, 0, 24), value=1e4), features.lengths)
    results = []
    for batch in (features, longer):
        model = tiny_model(subsampler=subsampler, encoder=encoder).train()
        results.append((model(batch, targets_of([[3], [4]])), dict(model.named_buffers())))
    assert_close(*results, atol=1e-4, rtol=1e-4)


@every_pair
def test_recomputed_activations_give_the_same_gradient(subsampler, encoder):
    gradients = []
    for recompute in (False, True):
        model = tiny_model("ctc", "transformer", subsampler=subsampler, encoder=encoder).train()
        for module in model.modules():
            if isinstance(module, Dropout):
                module.p = 0.2
        if recompute:
            model.recompute_activations()
        model(random_frames([33, 18], BINS), targets_of([[3, 4], [4]]))["loss"].backward()
        gradients.append([weight.grad for weight in model.parameters()])
    assert_close(*gradients)


def test_masked_batch_norm_is_torchs_on_the_real_frames():
    batch, ours, theirs = random_frames([7, 3], 4), MaskedBatchNorm(4), torch.nn.BatchNorm1d(4)
    assert_close(ours(batch)[batch.mask()], theirs(batch.values[batch.mask()]))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.2)(torch.ones(333, 301))
    assert (dropped == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert dropped.unique().tolist() == [0, 1.25]
