"""The synthetic corpus in egs/demo/corpus: Kaldi directories whose paths start at that folder."""

from asrtool.corpora import kaldi
from asrtool.corpora.corpus import Corpus, Sets


def read(corpus: Corpus) -> Sets:
    return kaldi.read(corpus, base=corpus.path)
