"""Training for live audio, from a model that was not."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from asrtool import Recognizer, UserError
from asrtool.models.chunks import drop_future_taps
from asrtool.models.layers import TimeConv

STREAMING = "model.encoder.streaming={}"


def test_a_convolution_that_turns_causal_keeps_what_it_did_with_the_past():
    centred, causal = TimeConv(2, 2, 5), TimeConv(2, 2, 5, causal=True)
    causal.load_state_dict(centred.state_dict())
    drop_future_taps(causal)
    x, mask = torch.randn(1, 9, 2), torch.ones(1, 9, dtype=torch.bool)
    assert_close(causal(x, mask)[:, -1], centred(x, mask)[:, -1])


def test_fine_tuning_makes_a_model_stream_even_if_it_gets_no_better(small_corpus, small_run, tmp_path):
    settings = STREAMING, "train.epochs=1", "train.optimizer.lr=1e-9"
    model = small_corpus.fit(tmp_path / "live", *settings, init=small_run / "model")
    noise = np.random.default_rng(0).normal(0, 0.1, 16000)
    assert Recognizer.load(model).transcribe(noise, chunk_seconds=0.32, vad=False).nbest[0][1] < 0
    with pytest.raises(UserError, match="its weights suit only its own"):
        small_corpus.fit(tmp_path / "back", "model.encoder.streaming=null", init=model)


def test_a_part_that_needs_the_whole_utterance_is_refused(small_corpus):
    with pytest.raises(UserError, match=r"could not stream: model\.normalize = utterance"):
        small_corpus.task(STREAMING, "model.normalize=utterance")
