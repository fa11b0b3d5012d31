"""One utterance that a streaming model follows, from its samples to its text."""

import numpy as np
import soxr
import torch
from torch import Tensor

from asrtool.features.live import LiveFeatures
from asrtool.features.pauses import Span
from asrtool.inference.endpoints import Speech
from asrtool.inference.engine import Encoded, Engine, check_finite
from asrtool.inference.inputs import as_input, open_sources
from asrtool.inference.retries import MOST_SPLITS, settle
from asrtool.inference.segmenting import Cut
from asrtool.tensors import Padded


class LiveUtterance:
    """Its text depends only on its samples, since each chunk is made of just those that it needs."""

    def __init__(self, engine: Engine, rate: int) -> None:
        config = engine.reader.audio_config()
        self._engine, self._decoder, self._rate = engine, engine.chunk_decoder, rate
        self._resampler = (
            None if rate == config.sample_rate else soxr.ResampleStream(rate, config.sample_rate, 1)
        )
        self._features = LiveFeatures(config)
        self._state, self._search = self._decoder.encoder.start(), self._decoder.search.start(1)
        self._chunks: list[Tensor] = []  # the encoder's, for the second pass
        self.heard = 0  # samples

    @torch.inference_mode()
    def hear(self, samples: np.ndarray, last: bool = False) -> bool:
        """Take the next samples [N]. Says whether they completed a chunk."""
        encoder, before = self._decoder.encoder, len(self._chunks)
        self.heard += len(samples)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
        self._features.add(torch.from_numpy(samples))
        while (missing := encoder.missing(self._state)) <= self._features.ready:
            self._state = encoder.add(self._state, self._features.take(missing))
            self._step()
        return len(self._chunks) > before

    def so_far(self) -> str:
        return self._engine.system.tokenizer.decode(self._decoder.search.so_far(self._search))

    @torch.inference_mode()
    def finish(self, speech: Speech) -> str:
        """The text of the whole utterance, which begins with the samples that were heard."""
        engine, encoder = self._engine, self._decoder.encoder
        self.hear(speech.samples[self.heard :], last=True)
        self._state = encoder.add(self._state, self._features.rest())
        while encoder.has_frames(self._state):
            self._step()
        if not self._chunks:
            return ""
        encoded = _batch_of_one(torch.cat(self._chunks))
        (found,) = self._decoder.search.finish(self._search, [(engine.system.model, encoded)])
        # As in a file, a text that loops or that nobody said is tried again or taken out.
        (source,) = open_sources(
            as_input(speech.samples, "the stream", self._rate, engine.reader), engine.reader
        )
        cut = Cut(source, Span(0, source.frames), speech.probability)
        return settle(engine, found, Encoded([cut], [encoded]), MOST_SPLITS).text

    def _step(self) -> None:
        chunk, self._state = self._decoder.step(self._state)
        check_finite(float(chunk.sum(dtype=torch.float32)))
        self._chunks.append(chunk)
        self._search = self._decoder.search.feed(self._search, _batch_of_one(chunk))


def _batch_of_one(frames: Tensor) -> Padded:
    return Padded(frames[None], torch.tensor([len(frames)]))
