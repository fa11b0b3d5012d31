"""Finding speech that a decoder passed over, from the times that it gave its text."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.features.pauses import Span
from asrtool.features.vad import STEP_SECONDS, detect_speech
from asrtool.inference.segmenting import MAYBE_SPEECH, Cut
from asrtool.search.alignment import TokenSpan
from asrtool.search.beam import Segment

LIKELY_SPEECH = 0.5
TOKEN_SECONDS = 0.3  # a little over the usual length in English, whose tokens are the longest
# So much speech may lie outside the timestamps; or inside them, with no tokens to account for it.
OUTSIDE_SECONDS, INSIDE_SECONDS = 0.6, 1.0
WORD_STEPS = 9  # of speech that each part must have
REACH_SECONDS = 1.0  # a pause may lie so far outside the times of the speech that was passed over
PAUSE_STEPS = (7, 31)  # widths over which a pause is sought: it must be quiet, and had better be long


def split_at_missed_speech(
    cut: Cut,
    segments: Sequence[Segment],
    time_tokens: Callable[[], Sequence[TokenSpan]],
    frame_seconds: float,
) -> list[Cut]:
    """Two parts of the cut, as cuts of a recording of its own; or none, if the text accounts for all speech.

    The frames of segments and tokens last `frame_seconds`. Hearing the cut and timing its tokens both take
    time, so each is done only when the cheaper evidence leaves room for missed speech.
    """
    if not (read := cut.source.samples):
        return []
    hear = cache(lambda: detect_speech(read(cut.span), cut.source.sample_rate))

    def most_excess(stretches: Iterable[tuple[int, int, float]]) -> Span | None:
        """Of frames from and to, the steps whose speech most exceeds the seconds that they are allowed."""
        excesses = {}
        for start, stop, allowed in stretches:
            steps = Span(*(round(min(n * frame_seconds, cut.seconds) / STEP_SECONDS) for n in (start, stop)))
            if (steps.stop - steps.start) * STEP_SECONDS > allowed:
                spoken = hear()[steps.start : steps.stop] > LIKELY_SPEECH
                excesses[steps] = int(spoken.sum()) * STEP_SECONDS - allowed
        return max(
            (steps for steps in excesses if excesses[steps] > 0), key=excesses.__getitem__, default=None
        )

    missed = most_excess(_gaps(segments, OUTSIDE_SECONDS))
    # Timestamps may also reach over a sentence that the text leaves out. A pause looks the same at first.
    lengths = ((min(b * frame_seconds, cut.seconds) - a * frame_seconds, n) for a, b, n in segments)
    if not missed and any(seconds > n * TOKEN_SECONDS + INSIDE_SECONDS for seconds, n in lengths):
        missed = most_excess(_gaps(time_tokens(), INSIDE_SECONDS))
    if not missed or (middle := _pause_near(speech := hear(), missed)) is None:
        return []
    source, frame = cut.as_source(), round(middle * STEP_SECONDS / cut.source.frame_seconds)
    parts = (Span(0, frame), speech[:middle]), (Span(frame, cut.frames), speech[middle:])
    cuts = (replace(cut, source=source, span=span, speech=float(heard.max())) for span, heard in parts)
    return [part for part in cuts if part.speech >= MAYBE_SPEECH]


def _gaps(spans: Sequence[Segment | TokenSpan], allowed: float) -> list[tuple[int, int, float]]:
    """The frames before, between and after the spans."""
    starts, stops = [0, *(span.stop for span in spans)], [*(span.start for span in spans), sys.maxsize]
    return [(start, stop, allowed) for start, stop in zip(starts, stops, strict=True)]


def _pause_near(speech: Tensor, steps: Span) -> int | None:
    """The step that is deepest in a pause, near these steps, with some speech on both sides."""
    reach, spoken = round(REACH_SECONDS / STEP_SECONDS), (speech > LIKELY_SPEECH).nonzero()[:, 0].tolist()
    first, last = max(steps.start - reach, spoken[WORD_STEPS]), min(steps.stop + reach, spoken[-WORD_STEPS])
    if first >= last:
        return None
    means = torch.cat([F.avg_pool1d(speech[None], width, 1, width // 2) for width in PAUSE_STEPS]).sum(0)
    return first + int(means[first:last].argmin())
