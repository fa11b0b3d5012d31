import pytest
import torch
from torch.testing import assert_close

from asrtool.config import parse_config
from asrtool.errors import UserError
from asrtool.models import ModelConfig, build_model
from asrtool.models.laws import check_encoder, check_export
from asrtool.models.layers import MaskedBatchNorm
from tests.tiny import BINS, ENCODERS, SUBSAMPLERS, alone, random_frames, tiny_model


def parts(subsampler, encoder, **changes):
    settings = {"subsampler": SUBSAMPLERS[subsampler], "encoder": ENCODERS[encoder] | changes, "ctc": {}}
    torch.manual_seed(0)
    return parse_config(ModelConfig, settings, "test")


@pytest.mark.parametrize("name", SUBSAMPLERS)
def test_every_front_end_keeps_the_laws(name):
    check_encoder(parts(name, "conformer").subsampler)


@pytest.mark.parametrize("name", ENCODERS)
def test_every_encoder_keeps_the_laws(name):
    check_encoder(parts("none", name).encoder)


@pytest.mark.parametrize("normalize", ["global", "level", "utterance_mean", "utterance", "none"])
def test_a_whole_model_depends_on_neither_batch_nor_padding(normalize):
    model = tiny_model(subsampler="conv2d", encoder="jasper", normalize=normalize)
    features = random_frames([41, 9], BINS)
    together = model.encode(features)
    assert together.lengths.equal(model.output_lengths(features.lengths))
    assert_close(alone(together, 1).values, model.encode(alone(features, 1)).values, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("subsampler", "encoder", "changes"),
    [
        ("conv2d_extra", "conformer", {"layers": 1}),
        ("depthwise8", "conformer_legacy", {"layers": 1}),
        ("depthwise_causal", "conformer_streaming", {"layers": 1}),
        ("ds2", "e_branchformer", {"layers": 1}),
        ("vgg_plain", "transformer", {"layers": 1}),
        ("whisper_window", "transformer", {"layers": 1, "positions": 32}),
        ("deltas", "granite", {}),
        ("waveform_time_norm", "wav2vec2", {"layers": 1}),
        ("none", "jasper", {"repeats": 1, "units": 1}),
    ],
)
def test_torch_export_takes_every_kind_that_is_not_recurrent(subsampler, encoder, changes):
    config = parts(subsampler, encoder, **changes)
    check_export(config.encoder, front_end=config.subsampler)


def windowed(window):
    model = {
        "subsampler": {"kind": "whisper", "dim": 8, "window": window},
        "encoder": ENCODERS["transformer"] | {"positions": 30},
        "ctc": {},
    }
    return build_model({"features": {"bins": BINS}, "model": model}, 5)


@pytest.mark.parametrize(("window", "longest"), [(None, 60), (60, 60), (40, 40)])
def test_the_longest_input_is_the_lesser_of_window_and_positions(window, longest):
    model = windowed(window)
    assert (model.max_frames, model.window) == (longest, window)
    assert model.encode(random_frames([longest], BINS)).lengths == longest // 2
    with pytest.raises(UserError, match=f"at most {longest} frames"):
        model.encode(random_frames([longest + 1], BINS))


def test_a_window_beyond_the_positions_is_refused():
    with pytest.raises(UserError, match="lower the window"):
        windowed(62)


def test_masked_batch_norm_is_torchs_on_the_real_frames():
    batch, ours, theirs = random_frames([7, 3], 4), MaskedBatchNorm(4), torch.nn.BatchNorm1d(4)
    assert_close(ours(batch)[batch.mask()], theirs(batch.values[batch.mask()]))
    assert_close(ours.running_mean, theirs.running_mean)
    assert_close(ours.running_var, theirs.running_var)
