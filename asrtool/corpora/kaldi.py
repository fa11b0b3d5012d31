"""A Kaldi data directory, or a folder of them. Each keeps its name."""

from pathlib import Path

from asrtool.corpora.corpus import Corpus, Sets
from asrtool.data.datadir import is_data_dir, read_sound_entries
from asrtool.data.scp import advice_on_paths
from asrtool.errors import UserError


def read(corpus: Corpus, base: Path | None = None) -> Sets:
    inside = sorted(filter(is_data_dir, corpus.path.glob("*/")))
    directories = [corpus.path] if is_data_dir(corpus.path) else inside
    if not directories:
        raise UserError(f"{corpus.path}: no wav.scp or feats.scp is in it, or in a folder directly inside it")
    for directory in directories if base is None else ():
        if advice := advice_on_paths(directory, corpus.text_encoding):
            raise UserError(advice)
    corpus.origins.update({directory.name: directory for directory in directories})
    return {
        directory.name: read_sound_entries(
            directory,
            corpus.faults,
            need_text=(directory / "text").exists(),
            encoding=corpus.text_encoding,
            base=base,
        )
        for directory in directories
    }
