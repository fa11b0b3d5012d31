"""Where a recording is silent, and where it is best cut, from its filterbank energies.

Loudness cannot tell quiet speech from noise, but change can: silence is what is both faint and steady.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.tensors import Padded

BANDS = 4
# Energies are those of Kaldi's filterbanks: about this for white noise at -30 dB of full scale,
FAINT = 1e11
# and about this in the lowest band for the rounding of 16-bit samples.
FLOOR = 100.0
SMOOTHING_SECONDS = 0.1
STEADY_SECONDS, STEADY_DECIBELS = 0.5, 4.5  # no band of speech stays within so little for so long
LEAST_SOUND_SECONDS = 0.2  # anything shorter is a click, or one noise giving way to another
LEAST_SILENCE_SECONDS = 2.0  # a shorter one is a pause, and stays in its piece
MARGIN_SECONDS = 0.3  # of silence, kept on each side of a sound
PAUSE_SECONDS = (0.1, 0.3, 0.7)  # a good cut is quiet at all these widths


class Span(NamedTuple):
    """Frames from `start` up to, and without, `stop`."""

    start: int
    stop: int


def band_energies(fbank: Tensor) -> Tensor:
    """Kaldi's log filterbanks [..., T, F] -> [..., T, BANDS]."""
    return torch.stack([band.sum(-1) for band in fbank.exp().tensor_split(BANDS, -1)], -1) + FLOOR


def _silent_frames(energies: Tensor, frame_seconds: float) -> Tensor:
    """[B, T, BANDS] -> [B, T]: 1 where any steady window covers a frame, and else 0."""
    width = min(_frames(STEADY_SECONDS, frame_seconds), energies.size(1))
    smooth = _moving_mean(energies.mT, _frames(SMOOTHING_SECONDS, frame_seconds))
    highest, lowest = F.max_pool1d(smooth, width, 1), -F.max_pool1d(-smooth, width, 1)
    steady = (highest < lowest * 10 ** (STEADY_DECIBELS / 10)).all(1) & (highest.sum(1) < FAINT)
    return F.max_pool1d(F.pad(steady.float(), (width - 1, width - 1)), width, 1)


def surely_have_sound(energies: Padded, frame_seconds: float) -> list[bool]:
    """Whether `find_sounds` would find one in each row of [B, T, BANDS], out of the padding's reach."""
    reach = _frames(STEADY_SECONDS, frame_seconds) + _frames(SMOOTHING_SECONDS, frame_seconds)
    silent = _silent_frames(energies.values, frame_seconds)
    silent.masked_fill_(~Padded(silent, energies.lengths - reach).mask(), 1)
    least = min(_frames(LEAST_SOUND_SECONDS, frame_seconds), silent.size(1))
    return (F.max_pool1d(silent, least, 1) == 0).any(1).tolist()


def find_sounds(energies: Tensor, frame_seconds: float) -> list[Span]:
    """What is left of energies [T, BANDS] without its long silences."""
    frames = len(energies)
    silent = _silent_frames(energies[None], frame_seconds)[0]
    edges = F.pad(silent, (1, 1), value=1).diff().nonzero().view(-1, 2).tolist()

    margin, sounds = _frames(MARGIN_SECONDS, frame_seconds), list[Span]()
    for start, stop in edges:
        if stop - start < min(_frames(LEAST_SOUND_SECONDS, frame_seconds), frames):
            continue
        joins = sounds and (start - sounds[-1].stop + margin) * frame_seconds < LEAST_SILENCE_SECONDS
        sounds.append(
            Span(sounds.pop().start if joins else max(start - margin, 0), min(stop + margin, frames))
        )
    return sounds


def cut_at_pauses(loudness: Tensor, sound: Span, most: int, frame_seconds: float) -> list[Span]:
    """Pieces of at most `most` frames, and at least a third of that. loudness [T] is on a log scale."""
    start, pieces, least = sound.start, [], math.ceil(most / 3)
    heard = loudness[None, sound.start : sound.stop]
    noise = torch.cat([_moving_mean(heard, _frames(width, frame_seconds)) for width in PAUSE_SECONDS]).sum(0)
    while sound.stop - start > most:
        first, last = start + least, min(start + most, sound.stop - least)
        cut = first + int(noise[first - sound.start : last + 1 - sound.start].argmin())
        pieces.append(Span(start, cut))
        start = cut
    return [*pieces, Span(start, sound.stop)]


def _frames(seconds: float, frame_seconds: float) -> int:
    return max(round(seconds / frame_seconds), 1)


def _moving_mean(values: Tensor, width: int) -> Tensor:
    """[..., N, T] -> [..., N, T]. The ends repeat the nearest mean of a whole window."""
    width = min(width, values.size(-1))
    return F.pad(F.avg_pool1d(values, width, 1), (width // 2, (width - 1) // 2), "replicate")
