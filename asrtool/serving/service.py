"""What the endpoints share: the model, its batcher and the limits."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field

from asrtool.config import Settings
from asrtool.inference.engine import Engine
from asrtool.inference.recognizer import Recognizer
from asrtool.search.prompted import prompt_of
from asrtool.serving.batcher import Batcher
from asrtool.serving.limits import QUEUED_RECORDINGS, Capacity, Limits

READERS = 4  # threads that decode uploaded files and find their speech
KEPT_ENGINES = 16


class Hints(BaseModel):
    """What a client may say of its audio. Nothing else of a request reaches the engine's options."""

    language: str | None = Field(default=None, max_length=35)
    languages: list[Annotated[str, Field(max_length=35)]] | None = None
    prompt: str | None = Field(default=None, max_length=10_000)
    keywords: list[Annotated[str, Field(max_length=100)]] | None = Field(default=None, max_length=1000)


class Service:
    def __init__(self, recognizer: Recognizer, options: Settings, limits: Limits) -> None:
        """`options` are those of `Recognizer.engine`, for every request."""
        self._recognizer, self._options, self.limits = recognizer, options, limits
        self.plain = recognizer.engine(**options)
        self.sample_rate = self.plain.reader.audio_config().sample_rate
        # Requests share a batch only if they have the very same engine.
        self._engines = lru_cache(KEPT_ENGINES)(self._make_engine)
        self.requests = Capacity(limits.requests, "requests")
        self.queued_audio = Capacity(QUEUED_RECORDINGS * limits.seconds, "seconds of waiting audio")
        self.streams = Capacity(limits.streams, "live streams")

    def __enter__(self) -> Self:
        self.batcher = Batcher()
        self.readers = ThreadPoolExecutor(READERS, "reader")
        self.listeners = ThreadPoolExecutor(max(self.limits.streams, 1), "listener")  # one for each stream
        return self

    def __exit__(self, *_: object) -> None:
        self.readers.shutdown(cancel_futures=True)
        self.listeners.shutdown(cancel_futures=True)
        self.batcher.close()

    def engine(self, hints: Hints, translate: bool = False, word_times: bool = False) -> Engine:
        """Clients send a language and a prompt to any model, so one that takes none passes them over."""
        takes = prompt_of(self.plain.system.model)
        named = [hints.language] if hints.language else hints.languages or []
        language = named[0].partition("-")[0].lower() if len(named) == 1 else None  # en-US is en
        return self._engines(
            hotwords=(*self.plain.options.hotwords, *(hints.keywords or ())),
            language=language if takes.languages else None,
            prompt=None if takes.previous is None else hints.prompt,
            task="translate" if translate else None,
            word_times=word_times,
        )

    def _make_engine(self, **asked: Any) -> Engine:
        return self._recognizer.engine(
            **self._options | {key: value for key, value in asked.items() if value}
        )
