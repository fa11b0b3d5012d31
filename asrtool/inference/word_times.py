"""Word times and confidences, from aligning a text's tokens with a model's frames."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.inference.transcript import Word, spread
from asrtool.models.model import Model
from asrtool.models.prompt import Task
from asrtool.models.transducer import TransducerHead
from asrtool.search.alignment import BestPath, TokenSpan, align_ctc, align_transducer
from asrtool.search.attention_alignment import align_by_attention
from asrtool.search.beam import Hypothesis
from asrtool.search.prompted import prompt_of, prompted_decoder
from asrtool.tensors import Padded
from asrtool.text.scripts import split_words
from asrtool.text.tokens import Tokenizer

TokenAligner = Callable[[Sequence[int]], BestPath | None]  # None when the frames are too few for the tokens


def can_time_words(model: Model) -> bool:
    return bool(model.ctc or model.transducer or prompted_decoder(model))


def time_hypothesis(
    system: System, encoded: Padded, hypothesis: Hypothesis, seconds: float, task: Task = "transcribe"
) -> tuple[Word, ...]:
    """The words that a search found in a batch of one."""
    tokens, spans = hypothesis.tokens, time_tokens(system, encoded, hypothesis, seconds, task)
    return time_words(system, *group_tokens(system.tokenizer, tokens), tokens, spans, seconds)


def time_tokens(
    system: System, encoded: Padded, hypothesis: Hypothesis, seconds: float, task: Task
) -> list[TokenSpan]:
    tokens, frames = hypothesis.tokens, head_frames(system.model, encoded)
    path = token_aligner(system, frames, seconds, hypothesis.language, task)(tokens)
    return path.spans if path else even_spans(len(tokens), audible_frames(system, frames, seconds))


def head_frames(model: Model, encoded: Padded) -> Tensor:
    """Of a batch of one: CTC's log-probabilities [T, V], a transducer's projection, or the encoder's."""
    if model.ctc:
        return model.ctc(encoded).values[0, : encoded.lengths[0]].cpu()
    values = model.transducer.project(encoded) if model.transducer else encoded.values
    return values[0, : encoded.lengths[0]]


def audible_frames(system: System, frames: Tensor, seconds: float) -> int:
    """How many are left without those that fill a model's window."""
    return min(len(frames), math.ceil(seconds / system.encoder_frame_seconds))


def token_aligner(
    system: System, frames: Tensor, seconds: float, language: str | None, task: Task = "transcribe"
) -> TokenAligner:
    """For one piece's `head_frames`. The language and the task are for a decoder that is told them."""
    model = system.model
    if model.ctc or model.transducer or not (decoder := prompted_decoder(model)):
        return partial(align_tokens, model, frames)
    prompt = prompt_of(model).tokens(language or system.config.decode.language, task)
    return partial(align_by_attention, decoder, frames, audible_frames(system, frames, seconds), prompt)


def align_tokens(model: Model, frames: Tensor, tokens: Sequence[int]) -> BestPath | None:
    """By the CTC or the transducer head."""
    if model.ctc:
        return align_ctc(frames.numpy(), tokens, model.vocabulary.blank)
    assert model.transducer
    blank, label, *durations = _lattice(model.transducer, frames, tokens).cpu().numpy()
    return align_transducer(blank, label, dict(zip(model.transducer.durations, durations, strict=True)))


def even_spans(tokens: int, frames: int) -> list[TokenSpan]:
    """For more tokens than the head can fit, in which it has no confidence."""
    return [TokenSpan(n * frames // tokens, n * frames // tokens + 1, 0) for n in range(tokens)]


def _lattice(head: TransducerHead, frames: Tensor, tokens: Sequence[int]) -> Tensor:
    """frames [T, J] -> [2 + durations, T, U + 1]: scores of the blank, the next token and each duration."""
    blank, state, columns = head.vocabulary.blank, None, []
    for last, following in zip([head.vocabulary.start, *tokens], [*tokens, blank], strict=True):
        prediction, state = head.predict(torch.tensor([[last]], device=frames.device), state)
        column = head.joint(frames, prediction[0])[:, [blank, following]]
        if head.durations:
            durations = head.duration_logits(frames, prediction[0])
            column = torch.cat([column, durations.log_softmax(1, dtype=torch.float32)], 1)
        columns.append(column.T)
    return torch.stack(columns, 2)


def group_tokens(tokenizer: Tokenizer, tokens: Sequence[int]) -> tuple[list[str], list[int]]:
    """The words, and how many tokens come before each. Asking `decode` makes it right for any tokenizer."""
    firsts: list[int] = []
    for index in range(len(tokens)):
        begun = len(split_words(tokenizer.decode(tokens[: index + 1])))
        firsts = firsts[:begun] + [index] * (begun - len(firsts))
    return split_words(tokenizer.decode(tokens)), firsts


def time_words(
    system: System,
    words: Sequence[str],
    firsts: Sequence[int],
    tokens: Sequence[int],
    spans: Sequence[TokenSpan],
    seconds: float,
) -> tuple[Word, ...]:
    """Word i has the tokens from firsts[i] to the next word's, or else shares one with its neighbour."""
    step = system.encoder_frame_seconds
    # Spaces and punctuation are not said, and a model may write them anywhere in a pause.
    said = [any(map(str.isalnum, system.tokenizer.decode([token]))) for token in tokens]
    timed = []
    for word, first, following in zip(words, firsts, [*firsts[1:], len(tokens)], strict=False):
        own = range(first, following) or [min(first, len(tokens) - 1)]
        heard = [spans[index] for index in own if said[index]] or [spans[index] for index in own]
        start, end = min(heard[0].start * step, seconds), min(heard[-1].stop * step, seconds)
        timed.append(Word(word, start, end, round(min(span.probability for span in heard), 3)))
    return _without_overlaps(timed)


def _without_overlaps(words: Sequence[Word]) -> tuple[Word, ...]:
    """A word ends when the next starts, at the latest, and words that start together share their time."""
    groups = [list(group) for _, group in groupby(words, key=lambda word: word.start)]
    parted: list[Word] = []
    for index, group in enumerate(groups):
        end = min(group[-1].end, groups[index + 1][0].start) if index + 1 < len(groups) else group[-1].end
        parted += spread(group, group[0].start, end)
    return tuple(parted)
