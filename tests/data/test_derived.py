import numpy as np
import pytest
import soundfile

from asrtool.data.audio import ReadOptions, read_audio
from asrtool.data.datadir import read_data_dir
from asrtool.data.derived import Selection, combine, subset
from asrtool.errors import UserError


@pytest.fixture
def six(directory, tmp_path):
    """u1 to u6, of 1 to 6 seconds, whose utt2dur is stale."""
    for n in range(1, 7):
        soundfile.write(tmp_path / f"{n}.wav", np.zeros(8000 * n), 8000)
    tables = {"wav_scp": f"{tmp_path}/{{0}}.wav", "utt2spk": "s{1}", "utt2dur": "9", "text": "word{0}"}
    lines = {name: [f"u{n} {form.format(n, n % 2)}" for n in range(1, 7)] for name, form in tables.items()}
    return directory("six", **{name: "\n".join(rows) for name, rows in lines.items()})


def chosen(source, **selection):
    subset(source, source.with_name("out"), Selection(**selection), ReadOptions())
    return "".join(u.id[1] for u in read_data_dir(source.with_name("out"), need_text=True))


def test_subsets(six, tmp_path):
    (tmp_path / "ids").write_text("u5 any text\r\nu2\nu2\n")
    (tmp_path / "speakers").write_text("s0")
    assert chosen(six, first=2) == "12"
    assert chosen(six, ids=tmp_path / "ids") == "25"
    assert chosen(six, speakers=tmp_path / "speakers", first=2) == "24"
    assert chosen(six, min_seconds=2, max_seconds=4) == "234"
    assert 4 < sum(map(int, chosen(six, hours=10 / 3600))) <= 10
    assert set(chosen(six, count=2)) < set(chosen(six, count=4))
    assert len({chosen(six, count=3, seed=seed) for seed in range(5)}) > 1


def test_subsets_that_are_refused(six, tmp_path):
    (tmp_path / "ids").write_text("u1\nu9\n")
    with pytest.raises(UserError, match="no id u9"):
        chosen(six, ids=tmp_path / "ids")
    with pytest.raises(UserError, match="no utterance fits"):
        chosen(six, min_seconds=7)
    with pytest.raises(UserError, match="also an input"):
        subset(six, six / ".." / "six", Selection(first=1), ReadOptions())


def test_combining_whole_files_with_segments(six, directory, wav, tmp_path):
    cut = directory("cut", wav_scp=f"r {wav}", segments="a r 1 1.5", text="a x")
    combine([six, cut], tmp_path / "out")
    lengths = [len(read_audio(u, 1000)) for u in read_data_dir(tmp_path / "out", need_text=True)]
    assert lengths == [500, 1000, 2000, 3000, 4000, 5000, 6000]
    with pytest.raises(UserError, match="both have u1, u2"):
        combine([six, tmp_path / "out"], tmp_path / "again")


def test_feature_settings_travel_and_must_agree(directory, tmp_path):
    a, b, c = (
        directory(name, feats_scp=f"{name} /f.ark:1", features_yaml=f"features: {{bins: {bins}}}\n")
        for name, bins in (("a", 80), ("b", 80), ("c", 40))
    )
    foreign, out = directory("d", feats_scp="d /f.ark:1"), tmp_path / "out"
    combine([a, b], out)
    assert (out / "features.yaml").read_text() == "features: {bins: 80}\n"
    with pytest.raises(UserError, match=r"features\.bins is 80 and 40"):
        combine([a, c], out)
    with pytest.raises(UserError, match="only one of"):
        combine([a, foreign], out)
    subset(c, out, Selection(), ReadOptions())
    assert (out / "features.yaml").read_text() == "features: {bins: 40}\n"
    subset(foreign, out, Selection(), ReadOptions())
    assert not (out / "features.yaml").exists()


def test_the_names_that_an_stm_uses_are_kept(six, directory, wav, tmp_path):
    calls = directory("calls", wav_scp=f"r {wav}\ns {wav}", segments="a r 0 1\nb s 0 1")
    (calls / "reco2file_and_channel").write_text("r call A\ns call B\n")
    combine([calls, six], tmp_path / "both")
    subset(tmp_path / "both", tmp_path / "part", Selection(first=3), ReadOptions())
    assert (tmp_path / "part/reco2file_and_channel").read_text() == "r call A\ns call B\nu1 u1 1\n"


def test_text_in_capitals_beside_text_that_is_not_is_named(six, directory, wav, tmp_path, caplog):
    combine([six, directory("hangul", wav_scp=f"a {wav}", text="a 한글")], tmp_path / "out")
    assert not caplog.text
    combine([six, directory("loud", wav_scp=f"a {wav}", text="a YES")], tmp_path / "out")
    assert "loud is in capitals" in caplog.text
