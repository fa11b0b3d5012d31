"""The synthetic corpus in egs/demo/corpus: Kaldi directories whose paths start at that folder."""

from asrtool.corpora import kaldi
from asrtool.corpora.corpus import Sets, Source


def read(source: Source) -> Sets:
    return kaldi.read(source, base=source.path)
