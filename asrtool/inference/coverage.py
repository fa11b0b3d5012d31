"""Finding speech that a decoder passed over, from the times that it gave its text."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor

from asrtool.features.pauses import Span
from asrtool.features.vad import STEP_SECONDS, detect_speech
from asrtool.inference.segmenting import MAYBE_SPEECH, Cut
from asrtool.search.beam import Segment

LIKELY_SPEECH = 0.5
LONGEST_TOKEN_SECONDS = 0.55  # about twice the usual length, in English, whose tokens are the longest
LEAST_MISSED_SECONDS = 0.6  # a timestamp can be off by nearly so much
REACH_SECONDS = 1.0  # a pause may lie so far outside the times of the speech that was passed over
PAUSE_STEPS = (7, 31)  # widths over which a pause is sought: it must be quiet, and had better be long


def split_at_missed_speech(cut: Cut, segments: Sequence[Segment], frame_seconds: float) -> list[Cut]:
    """Two parts of the cut, as cuts of a recording of its own; or none, if the text accounts for all speech.

    The segments' frames last `frame_seconds`.
    """
    step = frame_seconds / STEP_SECONDS
    last = round(cut.seconds / STEP_SECONDS)
    edges = [
        0,
        *(min(round(frame * step), last) for own in segments for frame in (own.start, own.stop)),
        last,
    ]
    # Gaps and segments take turns, and each may hold so many steps of speech.
    counts = [*(count for own in segments for count in (0, own.tokens)), 0]
    allowed = ((count * LONGEST_TOKEN_SECONDS + LEAST_MISSED_SECONDS) / STEP_SECONDS for count in counts)
    roomy = [(a, b, most) for (a, b), most in zip(pairwise(edges), allowed, strict=True) if b - a > most]
    if not (roomy and cut.source.samples):
        return []
    speech = detect_speech(cut.source.samples(cut.span), cut.source.sample_rate)
    excess, start, stop = max((int((speech[a:b] > LIKELY_SPEECH).sum()) - most, a, b) for a, b, most in roomy)
    middle = _pause_near(speech, start, stop) if excess > 0 else None
    if middle is None:
        return []
    source, frame = cut.as_source(), round(middle * STEP_SECONDS / cut.source.frame_seconds)
    parts = (Span(0, frame), speech[:middle]), (Span(frame, cut.frames), speech[middle:])
    cuts = (replace(cut, source=source, span=span, speech=float(heard.max())) for span, heard in parts)
    return [part for part in cuts if part.speech >= MAYBE_SPEECH]


def _pause_near(speech: Tensor, start: int, stop: int) -> int | None:
    """The step that is deepest in a pause, near these steps, with some speech on both sides."""
    reach, least = round(REACH_SECONDS / STEP_SECONDS), round(LEAST_MISSED_SECONDS / STEP_SECONDS / 2)
    spoken = (speech > LIKELY_SPEECH).nonzero()[:, 0].tolist()
    first, last = max(start - reach, spoken[least]), min(stop + reach, spoken[-least])
    if first >= last:
        return None
    means = sum(F.avg_pool1d(speech[None], width, 1, width // 2)[0, first:last] for width in PAUSE_STEPS)
    return first + int(means.argmin())  # type: ignore[attr-defined]
