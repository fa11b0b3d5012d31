import errno
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtool.corpora.splits import deal, plan_splits
from asrtool.data.datadir import Utterance, read_data_dir

AFRESH = {"train": [], "dev": [], "test": []}


def spoken(sizes):
    return [Utterance(f"{s}-{n}", f"s{s}") for s, size in enumerate(sizes) for n in range(size)]


def homes(sets):
    return {u.id: name for name, part in sets.items() for u in part}


@given(st.lists(st.integers(1, 40), min_size=3, max_size=30), st.randoms())
def test_splits_are_full_disjoint_by_speaker_and_reproducible(sizes, random):
    utterances = spoken(sizes)
    sets = deal(utterances, AFRESH, {})
    assert all(sets.values())
    assert sum(map(len, sets.values())) == sum(sizes)
    assert sum(len({u.speaker for u in part}) for part in sets.values()) == len(sizes)
    assert len(sets["train"]) >= max(len(sets["dev"]), len(sets["test"]))
    random.shuffle(utterances)
    assert homes(deal(utterances, AFRESH, {})) == homes(deal(utterances, sets, {})) == homes(sets)


def test_a_speakers_set_does_not_depend_on_the_others():
    whole = homes(deal(spoken([3] * 200), AFRESH, {}))
    for sizes in ([3] * 60, [0] * 100 + [3, 1] * 50, [2, 0] * 100):
        assert homes(deal(spoken(sizes), AFRESH, {})).items() <= whole.items()


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=9))
def test_nothing_moves_as_a_corpus_grows(sizes):
    sizes[0] = (3, sizes[0][1])
    before = deal(spoken([old for old, _ in sizes]), AFRESH, {})
    after = deal(spoken([old + new for old, new in sizes]), before, {})
    assert homes(before).items() <= homes(after).items()


def test_sets_that_were_dealt_another_way_stay_and_a_speaker_keeps_theirs():
    earlier = {"train": spoken([0, 0] + [2] * 18), "dev": spoken([2]), "test": spoken([0, 2])}
    sets = deal(spoken([3] * 20), earlier, {})
    assert [{u.speaker for u in sets[name]} for name in ("dev", "test")] == [{"s0"}, {"s1"}]


def test_a_set_that_loses_its_only_speaker_takes_a_new_one_before_one_that_trained(caplog):
    earlier = {"train": spoken([0, 0, 2, 2]), "dev": spoken([2]), "test": spoken([0, 2])}
    assert {u.speaker for u in deal(spoken([2, 0, 2, 3, 2]), earlier, {})["test"]} == {"s4"}
    assert {u.speaker for u in deal(spoken([2, 0, 2, 3]), earlier, {})["test"]} == {"s2"}
    assert "s2 moves from train to test" in caplog.text


def test_about_a_tenth_each_up_to_a_limit():
    assert list(map(len, deal(spoken([1] * 3000), AFRESH, {}).values())) == pytest.approx(
        [2400, 300, 300], 0.15
    )
    assert list(map(len, deal(spoken([50] * 1000), AFRESH, {}).values())) == [45000, 2500, 2500]


def test_one_speaker_is_split_by_utterance_with_a_warning(caplog):
    assert all(deal(spoken([20]), AFRESH, {}).values())
    assert "sets share them" in caplog.text


def test_segments_of_unknown_speakers_stay_with_their_recording():
    utterances = [Utterance(f"u{n}", f"u{n}", recording=f"r{n % 10}") for n in range(50)]
    assert sum(len({u.recording for u in part}) for part in deal(utterances, AFRESH, {}).values()) == 10


def test_only_the_missing_set_is_made():
    assert plan_splits(["train-a", "eval_clean"]) == ("train-a", {"train": "train-a", "dev": "dev"})


def test_a_name_typed_in_several_ways_is_one_speaker():
    names = ["Bo", "BO", "Bo.", "Ｂｏ", "Ann", "Cy"]
    sets = deal([Utterance(f"u{n}", name) for n, name in enumerate(names)], AFRESH, {})
    assert [u.speaker for u in sets["train"]] == names[:4]


def clips(names):
    return {f"{name}.{suffix}": content for name in names for suffix, content in (("wav", 0.1), ("txt", "x"))}


def test_copies_of_a_file_are_dealt_together(prep, files):
    corpus = files(clips(range(12)))
    files({f"copy {path.name}": path.read_bytes() for path in corpus.iterdir()})
    dealt = homes(prep("folder", corpus))
    assert all(dealt[f"copy_{n}"] == dealt[str(n)] for n in range(12))


def test_prep_keeps_its_sets_when_a_new_speaker_renames_every_utterance(prep, files):
    before = prep("folder", files(clips(f"{speaker}/{speaker}" for speaker in "abc")))
    after = prep("folder", files(clips(f"{speaker}/a" for speaker in "defghij")))
    assert all({u.audio for u in before[name]} <= {u.audio for u in after[name]} for name in before)


def test_a_full_disk_leaves_all_the_old_sets(prep, files, tmp_path, monkeypatch):
    before, write = prep("folder", files(clips("abc"))), Path.write_bytes
    corpus = files(clips("defghij"))

    def filling(path, data):
        if path.match("test/*/wav.scp"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", filling)
    with pytest.raises(OSError, match="data/test"):
        prep("folder", corpus)
    assert {name: read_data_dir(tmp_path / "data" / name) for name in before} == before
