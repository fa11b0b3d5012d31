"""Synthetic speech from the demo corpus, for tests that a speech detector must hear."""

from functools import cache

from asrtool.data.audio import read_audio
from asrtool.data.datadir import read_sound_entries
from tests.runs import ROOT

RATE = 16000


@cache
def sentences(count):
    """The samples of so many sentences, each in another voice."""
    demo = ROOT / "egs/demo/corpus"
    utterances = read_sound_entries(demo / "train", [], base=demo)
    return [read_audio(utterance, RATE) for utterance in utterances[::10][:count]]
