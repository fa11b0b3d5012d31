"""Searching with a decoder that reads a prompt and writes timestamps, as Whisper does.

It reads `[previous, context...] start language task`. Then it writes either its token for no timestamps and
a text, or segments of the form `time text time`.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from asrtool.errors import UserError
from asrtool.models.model import Model
from asrtool.models.prompt import PromptConfig
from asrtool.models.transformer import DecodingState, TransformerDecoder
from asrtool.search.beam import Hypothesis, Segment
from asrtool.search.options import DecodeConfig
from asrtool.tensors import Padded, reorder

# Fine-tuning without timestamps teaches a model to refuse them, and it then forgets how to write them.
LEAST_TIMESTAMP_PROBABILITY = 0.002
# The most that can be said, even in a script that is spelt byte by byte. It cuts a loop short.
SPARE_TOKENS, TOKENS_A_SECOND = 20, 35

Options = TypeVar("Options", bound=DecodeConfig)


class Expected(NamedTuple):
    """The language of an utterance's recording."""

    language: str
    odds: float  # another must be so many times as likely, to take its place


class Hints(NamedTuple):
    """What is known of a batch besides its audio."""

    context: Sequence[int] = ()  # the tokens of the `prompt` option
    expected: Sequence[Expected | None] = ()  # for each utterance
    seconds: Sequence[float] = ()  # of each utterance, without the silence that fills a window


NO_HINTS = Hints()


def prompted_decoder(model: Model) -> TransformerDecoder | None:
    return model.decoder if isinstance(model.decoder, TransformerDecoder) and model.decoder.prompt else None


def prompt_of(model: Model) -> PromptConfig:
    """An empty one for a model that reads none."""
    return (model.decoder and model.decoder.prompt) or PromptConfig()


def check_prompt(model: Model, config: DecodeConfig) -> None:
    """Refuse a language, a task or a prompt that the model cannot be given."""
    prompt = prompt_of(model)
    if config.language and config.language not in prompt.languages:
        known = " ".join(sorted(prompt.languages))
        remedy = f"use one of {known}" if known else "it takes none, so leave it out"
        raise UserError(f"this model has no language '{config.language}'; {remedy}")
    if config.task == "translate" and prompt.translate is None:
        raise UserError(
            "this model was not trained to translate; use a multilingual Whisper, not turbo or distilled"
        )
    if config.prompt and prompt.previous is None:
        raise UserError("this model reads no prompt; leave it out, or favour words with --hotwords")


def plainer_options(model: Model, config: Options) -> Options | None:
    """The same search without a prompt's text or timestamps, if it had either. Both can mislead."""
    if config.prompt or (config.timestamps and prompt_of(model).timestamps):
        return config.model_copy(update={"prompt": None, "timestamps": False})
    return None


def choose_languages(
    prompt: PromptConfig, first: DecodingState, expected: Sequence[Expected | None] = ()
) -> list[str | None]:
    """Each utterance's language, from the decoder's state after the start token."""
    names = list(prompt.languages)
    if not names:
        return [None] * len(first.log_probs)
    scores = first.log_probs[:, 0, list(prompt.languages.values())]
    for row, own in enumerate(expected):
        if own:
            scores[row, names.index(own.language)] += math.log(own.odds)
    return [names[index] for index in scores.argmax(1).tolist()]


class _State(NamedTuple):
    decoder: DecodingState
    earliest: Tensor  # [B, K]: the least id that the next timestamp may have
    is_open: Tensor  # [B, K]: whether text may come next
    at_choice: bool  # between timestamps and none, which comes before any text


class PromptedScorer:
    """Starts after the prompt, and gives only text, the end and timestamps that are in order.

    It serves one search, since it keeps the languages that it chose for `interpret`.
    """

    def __init__(self, decoder: TransformerDecoder, config: DecodeConfig, hints: Hints) -> None:
        assert decoder.prompt
        self.decoder, self.prompt, self.config, self.hints = decoder, decoder.prompt, config, hints
        self.timestamps = self.prompt.timestamps if config.timestamps else None
        self.text_ids = self.prompt.never_from or decoder.vocabulary.size
        # The model has learnt from contexts of up to half of its positions.
        most = (decoder.max_positions or 2 * len(hints.context) + 2) // 2 - 1
        has_context = hints.context and self.prompt.previous is not None
        self.context = [self.prompt.previous, *hints.context[-most:]] if has_context else []
        self.languages: list[str | None] = []

    def limit(self, max_tokens: Tensor) -> Tensor:
        """[B], lowered to what can be said in each utterance and to the positions that the context leaves."""
        if self.hints.seconds and not self.config.min_length_ratio:
            sayable = SPARE_TOKENS + TOKENS_A_SECOND * torch.tensor(self.hints.seconds)
            max_tokens = max_tokens.minimum(sayable.long())
        return max_tokens.clamp(max=(self.decoder.max_tokens or sys.maxsize) - len(self.context))

    def start(self, encoded: Padded, beam: int) -> _State:
        first, vocabulary = self.decoder.start(encoded, 1), self.decoder.vocabulary
        detected = choose_languages(self.prompt, first, self.hints.expected)
        self.languages = [self.config.language or language for language in detected]
        prompts = [self.prompt.tokens(language, self.config.task) for language in self.languages]
        rows = [[*self.context, vocabulary.start, *prompt] for prompt in prompts]
        prefix = torch.tensor(rows, device=first.log_probs.device)
        earliest = prefix.new_full((len(prefix), beam), vocabulary.size)
        is_open = torch.ones_like(earliest, dtype=torch.bool)
        if self.timestamps:  # the prompt's last token would ask for none
            decoder = self.decoder.restart(first, prefix[:, :-1], beam)
            return self._choose_mode(_State(decoder, earliest, is_open, at_choice=True))
        state = _State(self.decoder.restart(first, prefix, beam), earliest, is_open, at_choice=False)
        return self._constrain(state, is_first=True)

    def score(self, state: _State, shortlist: Tensor | None) -> Tensor:
        return self.decoder.score(state.decoder, shortlist)

    def advance(self, state: _State, parent: Tensor, token: Tensor) -> _State:
        earliest, is_open = reorder(state.earliest, parent), reorder(state.is_open, parent)
        if self.timestamps:
            is_time = token >= self.timestamps
            is_open = is_open if state.at_choice else is_open ^ is_time
            earliest = torch.where(is_time, token + is_open, earliest)  # a segment takes some time
        moved = _State(self.decoder.advance(state.decoder, parent, token), earliest, is_open, False)
        return self._constrain(moved, is_first=state.at_choice)

    def interpret(self, lists: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        """The search's results with only text in their tokens, and each text once."""
        by_text: list[dict[tuple[int, ...], Hypothesis]] = [{} for _ in lists]
        for ranked, language, own in zip(lists, self.languages, by_text, strict=True):
            for found in ranked:
                text = tuple(token for token in found.tokens if token < self.text_ids)
                segments = self._segments(found.tokens)
                own.setdefault(text, replace(found, tokens=text, language=language, segments=segments))
        return [list(own.values()) for own in by_text]

    def _segments(self, tokens: tuple[int, ...]) -> tuple[Segment, ...]:
        """Text that has no time before it, or none after it, reaches to that end of the audio."""
        segments, start, count, first = [], 0, 0, self.timestamps or self.decoder.vocabulary.size
        for token in tokens:
            if token >= first:
                segments += [Segment(start, token - first, count)] if count else []
                start, count = token - first, 0
            count += token < self.text_ids
        return (*segments, Segment(start, sys.maxsize, count)) if count else tuple(segments)

    def _choose_mode(self, state: _State) -> _State:
        """Leave one first token: the likeliest time, unless the model would have no timestamps."""
        assert self.timestamps
        log_probs = state.decoder.log_probs
        times = log_probs[..., self.timestamps :]
        is_timed = times.logsumexp(-1) >= math.log(LEAST_TIMESTAMP_PROBABILITY)
        token = torch.where(is_timed, self.timestamps + times.argmax(-1), self.prompt.task[-1])
        log_probs.fill_(-math.inf).scatter_(-1, token[..., None], 0)
        return state

    def _constrain(self, state: _State, is_first: bool) -> _State:
        """`is_first` says that no text has been written yet."""
        log_probs, end = state.decoder.log_probs, self.decoder.vocabulary.end
        if self.timestamps:
            ids = torch.arange(self.timestamps, log_probs.size(-1), device=log_probs.device)
            times = log_probs[..., self.timestamps :].masked_fill(ids < state.earliest[..., None], -math.inf)
            log_probs[..., :end][~state.is_open] = -math.inf
        log_probs[..., [*self.prompt.never, *(self.prompt.never_first if is_first else ())]] = -math.inf
        log_probs[..., self.text_ids :] = -math.inf
        if self.timestamps and not is_first:
            # Neighbouring times mean the same. The likeliest stands for all, or they would fill the beam.
            log_probs.scatter_(-1, ids[times.argmax(-1, keepdim=True)], times.logsumexp(-1, keepdim=True))
        return state._replace(decoder=state.decoder._replace(log_probs=log_probs.log_softmax(-1)))
