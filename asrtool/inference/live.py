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

    @torch.inference_mode()
    def __init__(self, engine: Engine, rate: int) -> None:
        config = engine.reader.audio_config()
        self._engine, self._decoder, self._rate = engine, engine.chunk_decoder, rate
        self._resampler = (
            None if rate == config.sample_rate else soxr.ResampleStream(rate, config.sample_rate, 1)
        )
        self._features, self._progress = LiveFeatures(config), self._decoder.start()
        self.heard = 0  # samples

    @torch.inference_mode()
    def hear(self, samples: np.ndarray, last: bool = False) -> bool:
        """Take the next samples [N]. Says whether they completed a chunk."""
        before = self._progress
        self.heard += len(samples)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
        self._features.add(torch.from_numpy(samples))
        while (missing := self._decoder.encoder.missing(self._progress.encoder)) <= self._features.ready:
            self._add(self._features.take(missing))
            self._step()
        return self._progress is not before

    def so_far(self) -> str:
        return self._engine.system.tokenizer.decode(self._decoder.search.so_far(self._progress.search))

    @torch.inference_mode()
    def finish(self, speech: Speech) -> str:
        """The text of the whole utterance, which begins with the samples that were heard."""
        engine, decoder = self._engine, self._decoder
        self.hear(speech.samples[self.heard :], last=True)
        self._add(self._features.rest())
        while decoder.encoder.has_frames(self._progress.encoder):
            self._step()
        if not self._progress.chunks:
            return ""
        frames = torch.cat(self._progress.chunks)
        encoded = Padded(frames[None], torch.tensor([len(frames)]))
        (found,) = decoder.search.finish(self._progress.search, [(engine.system.model, encoded)])
        # As in a file, a text that loops or that nobody said is tried again or taken out.
        (source,) = open_sources(
            as_input(speech.samples, "the stream", self._rate, engine.reader), engine.reader
        )
        cut = Cut(source, Span(0, source.frames), speech.probability)
        return settle(engine, found, Encoded([cut], [encoded]), MOST_SPLITS).text

    def _add(self, features: Tensor) -> None:
        self._progress = self._progress._replace(
            encoder=self._decoder.encoder.add(self._progress.encoder, features)
        )

    def _step(self) -> None:
        self._progress = self._decoder.step(self._progress)
        check_finite(float(self._progress.chunks[-1].sum(dtype=torch.float32)))
