"""Which models stream, and the encoder and the search that their streams share."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.features.spectral import Framing
from asrtool.inference.options import DecodeOptions
from asrtool.models.live import LiveEncoder, LiveState
from asrtool.search.frames import FrameSearch, leading_head
from asrtool.search.fusion import Fusion
from asrtool.search.words import WordSearchState
from asrtool.tensors import Padded

CHUNK_SECONDS = 0.64  # a stream takes the nearest size that its model was trained at
RECURRENT_CHUNK_SECONDS = 0.16  # for an encoder whose results do not depend on the size


def obstacle_to_streaming(system: System) -> str | None:
    """What in a model needs the whole utterance, if anything does."""
    model, features = system.model, system.config.features
    faults = {
        "it was not trained with model.encoder.streaming": not model.encoder.streams,
        "its features are scaled by the whole utterance": isinstance(features, Framing)
        and not features.is_causal,
        f"model.normalize = {model.config.normalize} needs the whole utterance": not model.normalizer.streams,
        "its model.subsampler reads the whole utterance": model.subsampler.context is None,
        "it has neither a CTC head nor a transducer": not (model.ctc or model.transducer),
    }
    return next((fault for fault, holds in faults.items() if holds), None)


def obstacle_to_chunks(system: System, options: DecodeOptions) -> str | None:
    """The same for a run, whose options may need the whole utterance too."""
    if obstacle := obstacle_to_streaming(system):
        return obstacle
    if options.ensemble:
        return "an ensemble is searched only over whole utterances"
    return None if leading_head(system.model, options) else "its decoder has all the weight; raise ctc_weight"


def usual_chunk_seconds(system: System) -> float:
    sizes = [frames * system.encoder_frame_seconds for frames in system.model.encoder.chunks or ()]
    return min(sizes, key=lambda seconds: abs(seconds - CHUNK_SECONDS), default=RECURRENT_CHUNK_SECONDS)


class Progress(NamedTuple):
    """Of one utterance."""

    encoder: LiveState
    search: WordSearchState
    chunks: tuple[Tensor, ...]  # the encoder's output so far, [C, D] each, for the second pass


class ChunkDecoder:
    """What all the streams of one engine share."""

    def __init__(self, system: System, options: DecodeOptions, fusion: Fusion) -> None:
        model, seconds = system.model, options.chunk_seconds or usual_chunk_seconds(system)
        chunk = max(round(seconds / system.encoder_frame_seconds), 1)
        self.search = FrameSearch(model, system.tokenizer, options, fusion)
        self.encoder = LiveEncoder(model.normalizer, model.subsampler, model.encoder, chunk)
        self._waiting: deque[tuple[Progress, Future[Progress]]] = deque()
        self._turn = threading.Lock()

    def start(self) -> Progress:
        return Progress(self.encoder.start(), self.search.start(1), ())

    def step(self, progress: Progress) -> Progress:
        """Encode and search an utterance's next chunk. Threads that wait for their turn share one batch."""
        future: Future[Progress] = Future()
        self._waiting.append((progress, future))
        with self._turn:
            if not future.done():
                batch, futures = zip(
                    *(self._waiting.popleft() for _ in range(len(self._waiting))), strict=True
                )
                try:
                    for each, after in zip(futures, self._step_all(batch), strict=True):
                        each.set_result(after)
                except BaseException as error:  # no thread may be left waiting
                    for each in futures:
                        each.set_exception(error)
        return future.result()

    @torch.inference_mode()
    def _step_all(self, batch: Sequence[Progress]) -> list[Progress]:
        (values, lengths), states = self.encoder.step([progress.encoder for progress in batch])
        chunks = [row[:length].clone() for row, length in zip(values, lengths, strict=True)]
        sound = torch.stack([chunk.isfinite().all() for chunk in chunks]).cpu()  # the others fail alone
        searches = self.search.feed_each(
            [progress.search for progress in batch], Padded(values, lengths * sound)
        )
        parts = zip(batch, states, searches, chunks, strict=True)
        return [Progress(state, search, (*before.chunks, chunk)) for before, state, search, chunk in parts]
