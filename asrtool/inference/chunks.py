"""Which models stream, and the encoder and the search that their streams share."""

import threading
from collections import deque
from concurrent.futures import Future

from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.features.spectral import Framing
from asrtool.inference.options import DecodeOptions
from asrtool.models.live import LiveEncoder, LiveState
from asrtool.search.frames import FrameSearch, leading_head
from asrtool.search.fusion import Fusion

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


class ChunkDecoder:
    """What all the streams of one engine share."""

    def __init__(self, system: System, options: DecodeOptions, fusion: Fusion) -> None:
        model, seconds = system.model, options.chunk_seconds or usual_chunk_seconds(system)
        chunk = max(round(seconds / system.encoder_frame_seconds), 1)
        self.search = FrameSearch(model, system.tokenizer, options, fusion)
        self.encoder = LiveEncoder(model.normalizer, model.subsampler, model.encoder, chunk)
        self._waiting: deque[tuple[LiveState, Future[tuple[Tensor, LiveState]]]] = deque()
        self._turn = threading.Lock()

    def step(self, state: LiveState) -> tuple[Tensor, LiveState]:
        """One utterance's next chunk [C, D]. Threads that wait for their turn are served in one batch."""
        future: Future[tuple[Tensor, LiveState]] = Future()
        self._waiting.append((state, future))
        with self._turn:
            if not future.done():
                states, futures = zip(
                    *(self._waiting.popleft() for _ in range(len(self._waiting))), strict=True
                )
                try:
                    (values, lengths), after = self.encoder.step(states)
                    for row, each in enumerate(futures):
                        each.set_result((values[row, : lengths[row]].clone(), after[row]))
                except Exception as error:
                    for each in futures:
                        each.set_exception(error)
        return future.result()
