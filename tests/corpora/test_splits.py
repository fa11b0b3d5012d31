from hypothesis import given
from hypothesis import strategies as st

from asrtool.corpora.splits import complete_splits
from asrtool.data.datadir import Utterance


def spoken(sizes):
    return [Utterance(f"{s}-{n}", f"s{s}") for s, size in enumerate(sizes) for n in range(size)]


def ids(sets):
    return {name: sorted(u.id for u in part) for name, part in sets.items()}


@given(st.lists(st.integers(1, 40), min_size=3, max_size=30), st.randoms())
def test_splits_are_full_disjoint_by_speaker_and_reproducible(sizes, random):
    utterances = spoken(sizes)
    sets, _ = complete_splits({"all": utterances})
    assert list(sets) == ["train", "dev", "test"]
    assert all(sets.values())
    assert sum(map(len, sets.values())) == sum(sizes)
    assert sum(len({u.speaker for u in part}) for part in sets.values()) == len(sizes)
    assert len(sets["train"]) >= max(len(sets["dev"]), len(sets["test"]))
    random.shuffle(utterances)
    assert ids(complete_splits({"all": utterances})[0]) == ids(sets)


def test_a_tenth_each_up_to_a_limit():
    assert list(map(len, complete_splits({"all": spoken([5] * 100)})[0].values())) == [400, 50, 50]
    assert list(map(len, complete_splits({"all": spoken([100] * 400)})[0].values())) == [35000, 2500, 2500]


def test_one_speaker_is_split_by_utterance_with_a_warning(caplog):
    assert list(map(len, complete_splits({"all": spoken([20])})[0].values())) == [16, 2, 2]
    assert "sets share them" in caplog.text


def test_segments_of_unknown_speakers_stay_with_their_recording():
    utterances = [Utterance(f"u{n}", f"u{n}", recording=f"r{n % 10}") for n in range(50)]
    sets, _ = complete_splits({"all": utterances})
    assert [len({u.recording for u in part}) for part in sets.values()] == [8, 1, 1]


def test_only_the_missing_set_is_made():
    test = [Utterance("t", "t")]
    sets, donor = complete_splits({"train-a": spoken([1] * 10), "eval_clean": test})
    assert {name: len(part) for name, part in sets.items()} == {"train-a": 9, "dev": 1, "eval_clean": 1}
    assert (donor, sets["eval_clean"]) == ("train-a", test)


def test_a_name_typed_in_several_ways_is_one_speaker():
    names = ["Bo", "BO", "Bo.", "Ｂｏ", "Ann", "Cy"]
    sets, _ = complete_splits({"all": [Utterance(f"u{n}", name) for n, name in enumerate(names)]})
    assert [u.speaker for u in sets["train"]] == names[:4]
