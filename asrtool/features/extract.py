"""Writing a data directory's features to Kaldi archives."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from tqdm import tqdm

from asrtool.audio.samples import spool
from asrtool.data.archives import append_long_matrix, append_matrix
from asrtool.data.audio import inspect_audio, open_signal, with_choice
from asrtool.data.datadir import Utterance, write_data_dir
from asrtool.data.derived import DATA_FILES, LISTINGS
from asrtool.data.parallel import map_utterances, try_utterances
from asrtool.data.tables import write_table
from asrtool.errors import UserError
from asrtool.features.long_audio import feature_blocks
from asrtool.features.source import FeatureSource, write_settings
from asrtool.features.spectral import compute_features
from asrtool.files import atomic_file
from asrtool.jobs.run import Job
from asrtool.jobs.shards import PlannedBatch, Results, digest_input
from asrtool.outputs import OutputFolder

log = logging.getLogger(__name__)

WRITE_BEHIND = 32 << 20  # bytes
LONGEST_WHOLE_SECONDS = 600  # longer audio is worked through in blocks


class FeatsJob(Job):
    """Makes `directory` a data directory with feats.scp. A result is an archive, an offset and the frames."""

    product, companion = "feats.scp", ".ark"

    def __init__(
        self,
        utterances: Sequence[Utterance],
        source: FeatureSource,
        directory: Path,
        compress: bool,
        overwrite: bool = False,
    ) -> None:
        ordered = sorted(utterances, key=lambda u: (u.audio, u.start))
        self.utterances = {u.id: replace(with_choice(u, source.options), features=None) for u in ordered}
        self.source, self.directory, self.compress = source, directory, compress
        self.out = OutputFolder(directory, "feats", overwrite)
        self.out.check(DATA_FILES)

    def identity(self) -> dict[str, Any]:
        options = asdict(self.source.options) | {"compress": self.compress}
        digest = digest_input(list(self.utterances.values()))
        return {"input": digest, "features": self.source.config.settings(), "options": options}

    def plan(self, sharded: bool) -> list[PlannedBatch]:
        """A batch for each recording, so that one with many segments is opened once."""
        seconds = {key: utterance.duration or 1.0 for key, utterance in self.utterances.items()}
        if sharded:
            unknown = [utterance for utterance in self.utterances.values() if utterance.duration is None]
            # Faults are for the shards to report, with all the others.
            measured = try_utterances(lambda u: inspect_audio(u, self.source.options), unknown, faults=[])
            seconds |= {utterance.id: audio.seconds for utterance, audio in measured}
        recordings = (
            list(ids) for _, ids in groupby(self.utterances, lambda key: self.utterances[key].audio)
        )
        return [PlannedBatch(ids, sum(seconds[key] for key in ids)) for ids in recordings]

    def work(self, batches: list[list[str]], journal: Path) -> Iterator[Results]:
        """All in one piece, since an archive is whole or absent."""
        results: Results = dict.fromkeys(key for batch in batches for key in batch)
        archive, utterances = journal.with_suffix(self.companion), [self.utterances[key] for key in results]
        with atomic_file(archive) as scratch, scratch.open("wb") as ark:
            computed = map_utterances(self._compute, utterances, self.source.options.skip_bad)
            for utterance, (frames, values) in tqdm(
                computed, "feats", len(utterances), leave=False, disable=None
            ):
                if isinstance(values, np.ndarray):
                    offset = append_matrix(ark, utterance.id, values, self.compress)
                else:
                    with values:
                        offset = append_long_matrix(ark, utterance.id, frames, self.source.config.dim, values)
                results[utterance.id] = (archive.name, offset, frames)
                if ark.tell() // WRITE_BEHIND > offset // WRITE_BEHIND and hasattr(os, "posix_fadvise"):
                    # The disk then works beside us, and the same few pages of its cache serve throughout.
                    os.posix_fadvise(ark.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        yield results

    def _compute(self, utterance: Utterance) -> tuple[int, np.ndarray | BinaryIO]:
        """The number of frames, and their values: [T, F], or a file of them if they are many."""
        config = self.source.audio_config()
        with open_signal(utterance, self.source.options) as signal:
            signal.check_one()
            count = signal.count(config.sample_rate)
            if count <= LONGEST_WHOLE_SECONDS * config.sample_rate:
                features = compute_features(torch.from_numpy(signal.read(config.sample_rate)), config)
                return len(features), features.numpy()
            blocks = feature_blocks(lambda: signal.blocks(config.sample_rate), config)
            return config.count_frames(count), spool(block.numpy().tobytes() for block in blocks)

    def publish(self, results: Results, reused: set[str], store: Path) -> None:
        if not results:
            raise UserError(f"{self.directory}: no utterance could be read, so there are no features")
        directory, config = self.directory.resolve(), self.source.config
        parts = sorted({part for part, _, _ in results.values()})
        # Named by their contents, so that a subset made of an earlier run cannot point into them.
        stamp = hashlib.sha256(json.dumps([self.identity(), results], sort_keys=True).encode()).hexdigest()[
            :8
        ]
        names = [f"feats.{stamp}.{n + 1}.ark" for n in range(len(parts))]
        archives = dict(zip(parts, names, strict=True))
        entries = {
            key: f"{directory / archives[part]}:{offset}" for key, (part, offset, _) in results.items()
        }
        utterances = [replace(self.utterances[key], features=entry) for key, entry in entries.items()]
        frames = {key: count for key, (_, _, count) in results.items()}
        old = self.out.owned([path.name for path in directory.glob("feats.*.ark")])
        self.out.check([*DATA_FILES, *names])  # before the archives leave the store
        with self.out.staging([*DATA_FILES, *old], LISTINGS) as scratch:
            write_data_dir(scratch, utterances)
            write_settings(scratch, config)
            write_table(scratch / "utt2num_frames", frames)
            for part, name in archives.items():
                (store / part).replace(scratch / name)
        hours = sum(frames.values()) * self.source.frame_seconds / 3600
        log.info(
            f"{self.directory}: {len(frames)} utterances, {hours:.2f} h, {config.dim} {config.kind} bins"
        )
