"""Telling the text that a model made up from the text that it heard."""

import math
import zlib
from dataclasses import replace

import numpy as np

from asrtool.inference.segmenting import SURE_SPEECH
from asrtool.models.model import Model
from asrtool.search.beam import Hypothesis
from asrtool.tensors import Padded
from asrtool.text.tokens import Tokenizer

FASTEST_SPEECH = 30  # characters a second, about twice the usual rate
LEAST_LOOP_TOKENS = 12  # that repeat earlier ones
# Whisper's own three bounds: on a text's compression, on its tokens' mean score and on "no speech".
MOST_COMPRESSION, POOR_SCORE, NO_SPEECH = 2.4, -1, 0.6


def is_invented(model: Model, encoded: Padded, speech: float, mean_score: float) -> bool:
    """Whether nobody said a text, given its encoder output and the detector's probability of speech."""
    is_doubted, is_poor = speech < SURE_SPEECH, mean_score < POOR_SCORE
    if not (is_doubted or is_poor):
        return False
    found = model.no_speech(encoded)
    no_speech = 0 if found is None else float(found)
    belief = math.exp(min(mean_score, 0)) * (1 - no_speech)
    # The detector and the model are two judges. Their odds multiply to less than 1 just when their
    # probabilities add up to less than 1.
    return (is_doubted and speech + belief < 1) or (is_poor and no_speech > NO_SPEECH)


def without_loops(hypothesis: Hypothesis, tokenizer: Tokenizer, seconds: float) -> Hypothesis:
    """The hypothesis itself, or a truncated copy in which what loops is said once.

    People repeat themselves too. So a repetition is a loop only if it goes on until the length limit, or if
    the text is too long to be said in the audio's `seconds`.
    """

    def is_too_long(tokens: tuple[int, ...]) -> bool:
        return len(tokens) > LEAST_LOOP_TOKENS and len(tokenizer.decode(tokens)) > FASTEST_SPEECH * seconds

    tokens = hypothesis.tokens
    if hypothesis.truncated:
        repeats = _longest_repeats(tokens)
        tokens = tokens[: repeats.start] if repeats and repeats.stop == len(tokens) else tokens
    while is_too_long(tokens) and (repeats := _longest_repeats(tokens)):
        tokens = tokens[: repeats.start] + tokens[repeats.stop :]
    if is_too_long(tokens) and _compression(tokenizer.decode(tokens)) > MOST_COMPRESSION:
        tokens = ()  # its rounds differ, so there is no telling where the loop began
    return hypothesis if tokens == hypothesis.tokens else replace(hypothesis, tokens=tokens, truncated=True)


def _longest_repeats(tokens: tuple[int, ...]) -> range:
    """The places of the longest run that only repeats the tokens just before it. It may be empty."""
    array, longest, size = np.array(tokens), range(0), 1
    for period in range(1, len(tokens) // 2 + 1):
        same = np.concatenate([[False], array[period:] == array[:-period], [False]])
        for start, stop in np.flatnonzero(np.diff(same)).reshape(-1, 2).tolist():
            if stop - start >= max(period, LEAST_LOOP_TOKENS, len(longest) + 1):
                longest, size = range(start + period, stop + period), period
    # What follows a run may begin as a round does.
    return longest if longest.stop == len(tokens) else longest[: len(longest) // size * size]


def _compression(text: str) -> float:
    return len(text.encode()) / len(zlib.compress(text.encode()))
