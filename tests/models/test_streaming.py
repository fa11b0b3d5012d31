"""Chunk by chunk, features and encoders give what they give for the whole utterance."""

import pytest
import torch
from torch.testing import assert_close

from asrtool.features.live import LiveFeatures
from asrtool.features.normalize import Normalizer
from asrtool.features.spectral import FbankConfig, LogMelConfig, MfccConfig, compute_features
from asrtool.models.laws import check_streaming
from asrtool.tensors import pad
from tests.models.test_encoders import parts
from tests.tiny import random_frames


def chunked(subsampler, encoder, chunk, **changes):
    return parts(subsampler, encoder, streaming={"chunks": [chunk], "left": 4, "full_context": 0}, **changes)


@pytest.mark.parametrize("chunk", [1, 3, 17])
@pytest.mark.parametrize(
    "name", ["transformer", "transformer_post", "conformer_conditioned", "e_branchformer"]
)
def test_chunks_of_any_size_give_the_masked_whole(name, chunk):
    check_streaming(chunked("none", name, chunk).encoder, chunk)


@pytest.mark.parametrize("name", ["lstm", "gru", "plain"])
def test_one_way_rnns_stream_as_they_are(name):
    config = parts("conv2d", name, bidirectional=False)
    check_streaming(config.encoder, 2, front_end=config.subsampler)


@pytest.mark.parametrize(
    ("name", "normalize"),
    [
        *((name, "level") for name in ("conv2d_extra", "conv2d6", "depthwise8", "depthwise_causal", "vgg")),
        *((name, "utterance_mean") for name in ("vgg_plain", "whisper", "deltas", "ds2")),
    ],
)
def test_every_front_end_of_bounded_context_streams(name, normalize):
    config = chunked(name, "conformer", 2, layers=1)
    check_streaming(config.encoder, 2, front_end=config.subsampler, normalize=normalize)


def test_training_draws_every_size_of_chunk_and_sometimes_none():
    streaming = {"chunks": [1, 2, 5], "left": 3, "full_context": 0.25}
    encoder = parts("none", "conformer", streaming=streaming).encoder.build(4).train()
    visible = encoder.attention_bias(random_frames([12] * 2000, 4))[:, 0, :12, :12] == 0
    sizes = visible[:, 0].sum(1)
    assert_close(sizes.bincount()[[1, 2, 5, 12]] / 2000, torch.full((4,), 0.25), atol=0.04, rtol=0)
    assert visible[sizes == 2][0, 7].nonzero()[:, 0].tolist() == [3, 4, 5, 6, 7]
    assert encoder.eval().attention_bias(random_frames([12], 4))[..., :12].eq(0).all()


def test_the_running_level_follows_neither_gain_nor_the_silence_before_speech():
    normalizer, speech = Normalizer("level", 8, causal=True), 15 + torch.randn(50, 8)
    alone, louder, late = normalizer(
        pad([speech, speech + 7, torch.cat([torch.full((500, 8), -16), speech])])
    ).values
    assert_close(louder[:50], alone[:50], atol=1e-4, rtol=0)
    assert_close(late[500:550], alone[:50], atol=0.01, rtol=0)


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize(
    "config", [FbankConfig(), MfccConfig(), LogMelConfig(), LogMelConfig(style="nemotron")]
)
def test_live_features_are_those_of_the_whole_audio(config, size):
    samples, live, frames = torch.randn(4321, generator=torch.manual_seed(0)), LiveFeatures(config), []
    for block in samples.split(97):
        live.add(block)
        while live.ready >= size:
            frames.append(live.take(size))
    assert len(live.rest()) < size + 3
    assert_close(torch.cat([*frames, live.rest()]), compute_features(samples, config), atol=1e-4, rtol=0)
