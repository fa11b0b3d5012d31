"""Writing a data directory's features to Kaldi archives."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

from asrtool.data.archives import append_matrix
from asrtool.data.audio import inspect_audio, with_choice
from asrtool.data.datadir import Utterance, write_data_dir
from asrtool.data.parallel import map_utterances, try_utterances
from asrtool.data.tables import write_table
from asrtool.errors import UserError
from asrtool.features.source import FeatureSource, write_settings
from asrtool.files import atomic_file
from asrtool.jobs.run import Job
from asrtool.jobs.shards import Batch, Results, digest_input

log = logging.getLogger(__name__)

WRITE_BEHIND = 32 << 20  # bytes


class FeatsJob(Job):
    """Makes `directory` a data directory with feats.scp. A result is an archive, an offset and the frames."""

    product, companion = "feats.scp", ".ark"

    def __init__(
        self, utterances: Sequence[Utterance], source: FeatureSource, directory: Path, compress: bool
    ) -> None:
        ordered = sorted(utterances, key=lambda u: (u.audio, u.start))
        self.utterances = {u.id: replace(with_choice(u, source.options), features=None) for u in ordered}
        self.source, self.directory, self.compress = source, directory, compress

    def identity(self) -> dict[str, Any]:
        options = asdict(self.source.options) | {"compress": self.compress}
        digest = digest_input(list(self.utterances.values()))
        return {"input": digest, "features": self.source.config.settings(), "options": options}

    def plan(self, sharded: bool) -> list[Batch]:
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
        return [Batch(ids, sum(seconds[key] for key in ids)) for ids in recordings]

    def work(self, batches: list[list[str]], journal: Path) -> Iterator[Results]:
        """All in one piece, since an archive is whole or absent."""
        results: Results = dict.fromkeys(key for batch in batches for key in batch)
        archive, utterances = journal.with_suffix(self.companion), [self.utterances[key] for key in results]
        with atomic_file(archive) as scratch, scratch.open("wb") as ark:
            computed = map_utterances(self.source.read, utterances, self.source.options.skip_bad)
            for utterance, features in tqdm(computed, "feats", len(utterances), leave=False, disable=None):
                offset = append_matrix(ark, utterance.id, features.numpy(), self.compress)
                results[utterance.id] = (archive.name, offset, len(features))
                if ark.tell() // WRITE_BEHIND > offset // WRITE_BEHIND and hasattr(os, "posix_fadvise"):
                    # The disk then works beside us, and the same few pages of its cache serve throughout.
                    os.posix_fadvise(ark.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        yield results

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
        archives = {part: directory / name for part, name in zip(parts, names, strict=True)}
        (directory / self.product).unlink(missing_ok=True)
        for old in directory.glob(f"feats.{'[0-9a-f]' * 8}.*.ark"):
            old.unlink()
        for part, archive in archives.items():
            (store / part).replace(archive)
        write_settings(directory, config)
        entries = {key: f"{archives[part]}:{offset}" for key, (part, offset, _) in results.items()}
        write_data_dir(directory, (replace(self.utterances[key], features=entries[key]) for key in entries))
        frames = {key: count for key, (_, _, count) in results.items()}
        write_table(directory / "utt2num_frames", frames)
        hours = sum(frames.values()) * self.source.frame_seconds / 3600
        log.info(
            f"{self.directory}: {len(frames)} utterances, {hours:.2f} h, {config.dim} {config.kind} bins"
        )
