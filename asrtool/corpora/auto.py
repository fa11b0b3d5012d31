"""A corpus of the user's own, whose kind is told by the names of its files."""

import logging
from importlib import import_module
from pathlib import Path

from asrtool.corpora import huggingface, lhotse, manifest
from asrtool.corpora.corpus import Corpus, Sets, walk
from asrtool.data.datadir import is_data_dir

logger = logging.getLogger(__name__)

OWN_KINDS = ("folder", "manifest", "kaldi", "lhotse", "huggingface")


def read(corpus: Corpus) -> Sets:
    kind = kind_of(corpus.path)
    logger.info(f"{corpus.path}: reading it as `prep {kind}` does")
    sets: Sets = import_module(f"asrtool.corpora.{kind}").read(corpus)
    return sets


def kind_of(path: Path) -> str:
    if any(map(is_data_dir, [path, *path.glob("*/")])):
        return "kaldi"
    if lhotse.manifests_in(path):
        return "lhotse"
    if not path.is_dir():
        return "manifest"
    files = list(walk(path))
    if any(map(_is_transcript, files)):
        return "folder"
    if any(map(huggingface.is_table, files)):
        return "huggingface"
    return "manifest" if manifest.tables_in(path) else "folder"


def _is_transcript(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not path.name.lower().startswith(
        ("readme", "license", "licence")
    )
