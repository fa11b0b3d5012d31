"""From several channels to one signal, or to one for each speaker, with no speech lost."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Literal

import numpy as np

from asrtool.audio.cache import Cache
from asrtool.audio.samples import Recording

# A channel's number, from 0; or "mean" for one mix of them all.
Channel = int | Literal["mean"]

STEP_SECONDS = 0.05  # channels are compared in steps of this length, counted from the recording's start
SPEECH_HZ = 200, 3400
EXCERPTS, EXCERPT_STEPS = 32, 80  # stand for a recording that is longer than all of them together

SOUND_DB = 6  # a channel has sound where it is this far above its own noise floor
RANGE_DB = 50  # below the loudest sound, everything counts as silence
TURN_DB = 20  # the balance of two channels swings by this much between their speakers' turns
TURN_STEPS = 4  # the shortest turn
SHARED_DB = 5  # a sound is in both channels if its levels are this close, and its spectra alike
MOST_SHARED = 0.15  # of the sound of two channels that are decoded apart
IN_PHASE = 0.8  # the least correlation at which adding two channels keeps their sound as it is
ECHO_STEPS = 4  # crosstalk may come this much later than its source
MARGIN_STEPS = 2 * ECHO_STEPS


@dataclass(frozen=True)
class ChannelPlan:
    weights: np.ndarray  # [channels], of one mix of them all
    apart: tuple[int, ...] = ()  # the channels that carry different speech, if some do
    # For each channel apart that hears another: its noise floor, and the share of energy that leaks in.
    crosstalk: tuple[tuple[int, int, float, float], ...] = ()  # (channel, other, floor, leak)


_plans = Cache[ChannelPlan](2**14)


def plan_channels(recording: Recording) -> ChannelPlan:
    """One plan serves the whole recording, so that its parts are mixed alike."""
    return _plans.get(recording.key, lambda: _plan(recording))


def read_mix(recording: Recording, start: int, stop: int) -> np.ndarray:
    """[stop - start]. Wherever the mix would cancel a sound, the channel that has it takes its place."""
    weights = plan_channels(recording).weights
    steps, span = _read_steps(recording, start, stop, margin=0)
    mix = steps.reshape(-1, recording.channels).dot(weights).reshape(steps.shape[:2])  # [steps, frames]
    energy = np.diagonal(steps.mT @ steps, axis1=1, axis2=2)  # [steps, channels]
    # Unrelated channels would give the mix twice this energy. One that was left out must be far louder.
    least = energy.sum(1) * weights.max() ** 2 / (2 if weights.all() else 8)
    cancelled = np.flatnonzero(_energy(mix) < least)
    loud = energy[cancelled] >= energy[cancelled].max(1, keepdims=True) / 2
    mix[cancelled] = steps[cancelled, :, loud.argmax(1)]
    return mix.reshape(-1)[span]


def read_without_crosstalk(recording: Recording, channel: int, start: int, stop: int) -> np.ndarray:
    """[stop - start] of one channel, muted where it only repeats another, whose words would come twice."""
    leaks = [leak[1:] for leak in plan_channels(recording).crosstalk if leak[0] == channel]
    if not leaks:
        return recording.read(start, stop)[:, channel]
    steps, span = _read_steps(recording, start, stop, MARGIN_STEPS)
    energy = _energy(np.abs(_spectra(steps, recording.rate)))  # [channels, steps]
    floor = leaks[0][1]
    leaked = sum(leak * _nearby_max(energy[other], ECHO_STEPS) for other, _, leak in leaks)
    speaks = _nearby_max(energy[channel] > _ratio(SOUND_DB) * (leaked + floor), ECHO_STEPS)
    kept = speaks | (leaked < floor / 10)
    return (steps[..., channel] * kept[:, None]).reshape(-1)[span]


def _plan(recording: Recording) -> ChannelPlan:
    count, size = recording.channels, round(STEP_SECONDS * recording.rate)
    steps = recording.frames // size
    if steps <= EXCERPTS * EXCERPT_STEPS:
        starts, length = np.zeros(1, int), steps
    else:
        starts, length = np.linspace(0, steps - EXCERPT_STEPS, EXCERPTS, dtype=int), EXCERPT_STEPS
    if length <= TURN_STEPS:
        return ChannelPlan(np.full(count, 1 / count, np.float32))
    excerpts = (recording.read(first, first + length * size) for first in (starts * size).tolist())
    spectra = [_spectra(excerpt.reshape(length, size, count), recording.rate) for excerpt in excerpts]
    return _Comparison(np.concatenate(spectra, axis=1)).plan()


class _Comparison:
    """How the channels of some excerpts relate. Levels are in decibels, in the band of speech."""

    def __init__(self, spectra: np.ndarray) -> None:
        self.spectra, self.magnitudes = spectra, np.abs(spectra)  # [channels, steps, frequencies]
        energy = _energy(self.magnitudes).astype(float)
        self.energy = energy + energy.max() / _ratio(RANGE_DB) + 1e-20  # [channels, steps]
        self.levels = 10 * np.log10(self.energy)
        self.floors = np.sort(self.levels)[:, self.levels.shape[1] // 10]
        self.sounds = self.levels > self.floors[:, None] + SOUND_DB  # [channels, steps]

    @cached_property
    def loudest_first(self) -> list[int]:
        """Channels of about one loudness keep their order."""
        totals = self.energy.sum(1)
        return np.argsort(np.floor(np.log2(totals.max() / totals)), stable=True).tolist()

    def plan(self) -> ChannelPlan:
        mixed: list[int] = []
        for channel in self.loudest_first:
            if not any(self.would_cancel(channel, other) for other in mixed):
                mixed.append(channel)
        # Silent channels stay in the mix, in case they speak outside the excerpts, but do not dilute it.
        live = self.levels.max(1) > self.levels.max() - RANGE_DB + SOUND_DB
        weights = np.zeros(len(live), np.float32)
        weights[mixed] = 1 / live[mixed].sum()
        apart = self.apart()
        leaks = ((channel, other, self.leak(channel, other)) for channel, other in permutations(apart, 2))
        crosstalk = tuple((c, other, _ratio(self.floors[c]), leak) for c, other, leak in leaks if leak)
        return ChannelPlan(weights, apart, crosstalk)

    def apart(self) -> tuple[int, ...]:
        # Surround sound has an empty channel, for the bass, in fourth place or last.
        peaks = self.levels.max(1)
        if len(peaks) in (6, 8) and peaks[[3, -1]].min() < peaks.max() - 30 and self.sounds[:3].any():
            return ()
        speakers: list[int] = []
        for channel in self.loudest_first:
            if self.sounds[channel].sum() >= TURN_STEPS and all(self.differ(channel, o) for o in speakers):
                speakers.append(channel)
        silent = np.flatnonzero(self.sounds.sum(1) < TURN_STEPS).tolist()  # at least in the excerpts
        return tuple(sorted(speakers + silent)) if len(speakers) > 1 else ()

    def differ(self, a: int, b: int) -> bool:
        """Whether each channel has turns of its own, and they have little sound in common."""
        swing = sum(np.sort(self.lead(one, other))[-TURN_STEPS] for one, other in ((a, b), (b, a)))
        either = self.sounds[a] | self.sounds[b]
        return swing > TURN_DB and self.shared(a, b).sum() < MOST_SHARED * either.sum()

    def would_cancel(self, a: int, b: int) -> bool:
        """Whether `a` has the sound of `b`, but inverted, delayed or with other echoes."""
        products = np.einsum("sf,sf->s", self.spectra[a].view(np.float32), self.spectra[b].view(np.float32))
        shared = self.shared(a, b)
        if shared.sum() <= self.sounds[a].sum() / 2:
            return products.sum() < -np.sqrt(self.energy[a].sum() * self.energy[b].sum()) / 3
        correlations = (products / np.sqrt(self.energy[a] * self.energy[b]))[shared]
        return np.average(correlations, weights=np.sqrt(self.energy[b, shared])) < IN_PHASE

    def lead(self, a: int, b: int) -> np.ndarray:
        """How much louder `a` is wherever it has sound, allowing for a step's delay."""
        return (self.levels[a] - _nearby_max(self.levels[b], 1))[self.sounds[a]]

    def shared(self, a: int, b: int) -> np.ndarray:
        """[steps]: where both channels have the same sound."""
        both = self.sounds[a] & self.sounds[b]
        if not both.any():
            return both
        balance = self.levels[a] - self.levels[b]
        gain = np.clip(np.median(balance[both]), -SHARED_DB, SHARED_DB)  # one side is often set louder
        overlap = np.einsum("sf,sf->s", self.magnitudes[a], self.magnitudes[b])
        alike = overlap > 0.7 * np.sqrt(self.energy[a] * self.energy[b])  # two echoes of a sound give pi / 4
        return both & alike & (abs(balance - gain) < SHARED_DB)

    def leak(self, channel: int, other: int) -> float:
        """The share of `other`'s energy that `channel` repeats; 0 if its own noise hides that."""
        lead = self.levels[other] - self.levels[channel]
        loud = self.levels[other] > np.sort(self.levels[other])[-TURN_STEPS] - 10
        turns = loud & (lead > np.sort(lead[loud])[-1] - 10)
        overlap = np.einsum("sf,sf->s", self.magnitudes[channel, turns], self.magnitudes[other, turns])
        alike = np.median(overlap / np.sqrt(self.energy[channel] * self.energy[other])[turns]) > 0.6
        heard = np.median(self.levels[channel, turns]) > self.floors[channel] + 2
        return _ratio(-np.median(lead[turns])) if alike and heard else 0.0


def _read_steps(recording: Recording, start: int, stop: int, margin: int) -> tuple[np.ndarray, slice]:
    """[steps, frames, channels] around a span, and where the span lies in them once they are flat."""
    size = round(STEP_SECONDS * recording.rate)
    first, last = max(0, start // size - margin) * size, (-(-stop // size) + margin) * size
    samples = recording.read(first, min(last, recording.frames))
    samples = np.concatenate([samples, np.zeros((-len(samples) % size, recording.channels), np.float32)])
    return samples.reshape(-1, size, recording.channels), slice(start - first, stop - first)


def _spectra(steps: np.ndarray, rate: int) -> np.ndarray:
    """[steps, frames, channels] -> [channels, steps, frequencies of speech]"""
    # Adding neighbouring frames brings the rate down to about a telephone's, which spares most of the work.
    count, size, channels = steps.shape
    group = max(1, rate // 8000)
    grouped = steps[:, : size - size % group].reshape(-1, group * channels)
    slow = (np.tile(np.eye(channels, dtype=np.float32), group) @ grouped.T).reshape(channels, count, -1)
    low, high = (round(hertz * STEP_SECONDS) for hertz in SPEECH_HZ)
    return np.ascontiguousarray(np.fft.rfft(slow, norm="ortho")[..., low:high])


def _energy(values: np.ndarray) -> np.ndarray:
    return np.einsum("...n,...n->...", values, values)


def _nearby_max(values: np.ndarray, reach: int) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1).max(1)


def _ratio(decibels: float) -> float:
    return float(10 ** (decibels / 10))
