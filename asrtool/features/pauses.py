"""Where a recording has speech, and where that is best cut."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

PAUSE_SECONDS = (0.1, 0.3, 0.7)  # a good cut is quiet at all these widths
UNSTEADY = 0.7  # a frame whose log energy is this far from a pause's, which is 3 dB, is not of that pause


class Span(NamedTuple):
    """Frames from `start` up to, and without, `stop`."""

    start: int
    stop: int


def find_stretches(is_speech: Tensor, pause: int, margin: int) -> list[Span]:
    """What is left of the frames [T] without their pauses of `pause` or more, but for a margin of each."""
    frames = len(is_speech)
    runs = F.pad(is_speech.int(), (1, 1)).diff().nonzero().view(-1, 2).tolist()
    joined: list[Span] = []
    for start, stop in runs:
        joins = joined and start - joined[-1].stop < pause
        joined.append(Span(joined.pop().start if joins else start, stop))
    return [
        Span(0 if start < pause else start - margin, frames if frames - stop < pause else stop + margin)
        for start, stop in joined
    ]


def without_margins(loudness: Tensor, stretch: Span, edge: int) -> Span:
    """Leave out the steady sound at each end of a stretch, which is that of its outermost `edge` frames."""
    heard = loudness[stretch.start : stretch.stop]
    after_lead, before_tail = (
        (heard - end.median()).abs() > UNSTEADY for end in (heard[:edge], heard[-edge:])
    )
    start = stretch.start + int(after_lead.int().argmax())
    stop = stretch.stop - int(before_tail.flip(0).int().argmax())
    return Span(start, stop) if start < stop else stretch


def cut_at_pauses(loudness: Tensor, stretch: Span, most: int, frame_seconds: float) -> list[Span]:
    """Pieces of at most `most` frames, and at least a third of that. loudness [T] is on a log scale."""
    start, pieces, least = stretch.start, [], math.ceil(most / 3)
    heard = loudness[stretch.start : stretch.stop]
    noise = torch.stack([_moving_mean(heard, round(width / frame_seconds)) for width in PAUSE_SECONDS]).sum(0)
    while stretch.stop - start > most:
        first, last = start + least, min(start + most, stretch.stop - least)
        cut = first + int(noise[first - stretch.start : last + 1 - stretch.start].argmin())
        pieces.append(Span(start, cut))
        start = cut
    return [*pieces, Span(start, stretch.stop)]


def _moving_mean(values: Tensor, width: int) -> Tensor:
    """[T] -> [T]. Near the ends, the mean is of as much of the window as there is."""
    sums, places = F.pad(values.double().cumsum(0), (1, 0)), torch.arange(len(values))
    first, last = (places - width // 2).clamp(min=0), (places + width // 2 + 1).clamp(max=len(values))
    return (sums[last] - sums[first]) / (last - first)
