"""Writing a data directory's features to a Kaldi archive."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from asrtool.data.archives import append_matrix
from asrtool.data.datadir import Utterance, write_data_dir
from asrtool.data.parallel import map_utterances
from asrtool.data.tables import write_table
from asrtool.features.source import FeatureSource, write_settings
from asrtool.files import atomic_file, exclusive_use


def extract_features(
    utterances: Sequence[Utterance], source: FeatureSource, directory: Path, compress: bool
) -> dict[str, int]:
    """Make `directory` a data directory with feats.scp. Returns each utterance's number of frames."""
    archive = directory.resolve() / "feats.ark"
    # In the order of the recordings, so that one with many segments is opened once.
    ordered = sorted((replace(u, features=None) for u in utterances), key=lambda u: (u.audio, u.start))
    stored, frames = [], {}
    with exclusive_use(directory):
        with atomic_file(archive) as scratch, scratch.open("wb") as ark:
            computed = map_utterances(source.read, ordered, source.options.skip_bad)
            for utterance, features in tqdm(computed, "feats", len(ordered), leave=False, disable=None):
                offset = append_matrix(ark, utterance.id, features.numpy(), compress)
                stored.append(replace(utterance, features=f"{archive}:{offset}"))
                frames[utterance.id] = len(features)
            # Old offsets must never point into the new archive.
            (directory / "feats.scp").unlink(missing_ok=True)
        write_settings(directory, source.config)
        write_data_dir(directory, stored)
        write_table(directory / "utt2num_frames", frames)
    return frames
