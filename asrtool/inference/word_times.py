"""Word times and confidences, from aligning a text's tokens with the CTC or transducer head."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.inference.transcript import Word, split_words, spread
from asrtool.models.model import Model
from asrtool.models.transducer import TransducerHead
from asrtool.search.alignment import TokenSpan, align_ctc, align_transducer
from asrtool.search.beam import Hypothesis
from asrtool.tensors import Padded
from asrtool.text.tokens import Tokenizer


def can_time_words(model: Model) -> bool:
    return bool(model.ctc or model.transducer)


def time_hypothesis(
    system: System, encoded: Padded, hypothesis: Hypothesis, seconds: float
) -> tuple[Word, ...]:
    """The words that a search found in a batch of one."""
    tokens, frames = hypothesis.tokens, int(encoded.lengths[0])
    marks = align_tokens(system.model, encoded, tokens)
    if marks is None:  # a decoder wrote more than CTC can fit, and CTC has no confidence in that
        marks = [
            TokenSpan(n * frames // len(tokens), n * frames // len(tokens) + 1, 0) for n in range(len(tokens))
        ]
    return time_words(system, *group_tokens(system.tokenizer, tokens), tokens, marks, seconds)


def align_tokens(model: Model, encoded: Padded, tokens: Sequence[int]) -> list[TokenSpan] | None:
    """Where the tokens fall in a batch of one. None when its frames are too few."""
    length, marks = int(encoded.lengths[0]), None
    if model.ctc:
        marks = align_ctc(model.ctc(encoded).values[0, :length].cpu().numpy(), tokens, model.vocabulary.blank)
    if marks is None and model.transducer:
        lattice = _lattice(model.transducer, model.transducer.project(encoded)[0], tokens)
        blank, label, *durations = lattice[:, :length].cpu().numpy()
        marks = align_transducer(blank, label, dict(zip(model.transducer.durations, durations, strict=True)))
    return marks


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
    marks: Sequence[TokenSpan],
    seconds: float,
) -> tuple[Word, ...]:
    """Word i has the tokens from firsts[i] to the next word's, or else shares one with its neighbour."""
    step = system.encoder_frame_seconds
    # Spaces and punctuation are not said, and a model may write them anywhere in a pause.
    said = [any(map(str.isalnum, system.tokenizer.decode([token]))) for token in tokens]
    timed = []
    for word, first, following in zip(words, firsts, [*firsts[1:], len(tokens)], strict=False):
        own = range(first, following) or [min(first, len(tokens) - 1)]
        heard = [marks[index] for index in own if said[index]] or [marks[index] for index in own]
        start, end = min(heard[0].start * step, seconds), min(heard[-1].stop * step, seconds)
        timed.append(Word(word, start, end, round(min(mark.probability for mark in heard), 3)))
    return _without_overlaps(timed)


def _without_overlaps(words: Sequence[Word]) -> tuple[Word, ...]:
    """A word ends when the next starts, at the latest, and words that start together share their time."""
    groups = [list(group) for _, group in groupby(words, key=lambda word: word.start)]
    parted: list[Word] = []
    for index, group in enumerate(groups):
        end = min(group[-1].end, groups[index + 1][0].start) if index + 1 < len(groups) else group[-1].end
        parted += spread(group, group[0].start, end)
    return tuple(parted)
