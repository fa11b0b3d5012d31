import numpy as np
import soundfile


def test_check_lists_every_fault_and_then_sums_up(asrtool, directory, wav, tmp_path):
    soundfile.write(tmp_path / "b.wav", np.zeros((8000 * 33, 2)), 8000)
    (tmp_path / "cut.wav").write_bytes(wav.read_bytes()[:5000])
    missing = "".join(f"m{n} {tmp_path}/no.wav\n" for n in range(60))
    path = directory(
        wav_scp=f"a {wav}\nb {tmp_path}/b.wav\nc {tmp_path}/cut.wav\nd {wav}\n{missing}",
        text="a x\nb\nc y\nghost z\n" + "".join(f"m{n} x\n" for n in range(60)),
    )
    done = asrtool("data", "check", path, fails=True)
    for fault in (
        "text:4: id ghost",
        "wav.scp:4: id d is not in text",
        "cut short",
        "m59: ",
        "has 63 faults",
    ):
        assert fault in done.stderr
    for fact in ("(1 empty)", "0.010", "16000 Hz (1), 8000 Hz (1)", "3-5 s        1 #", "30-60 s        1 #"):
        assert fact in done.stdout


def test_tables_only_opens_no_audio(asrtool, directory):
    path = directory(wav_scp="a /no.wav\nb /no.wav", utt2dur="a 1800\nb 3600", utt2spk="a s\nb s")
    assert (
        "speakers     1\ntranscripts  none\nhours        1.500"
        in asrtool("data", "check", path, "--tables-only").stdout
    )


def test_subset_and_combine_as_commands(asrtool, directory, tmp_path):
    first, second = directory("1", wav_scp="a /a\nb /b"), directory("2", wav_scp="c /c")
    asrtool("data", "subset", first, tmp_path / "part", "--first", 1)
    asrtool("data", "combine", tmp_path / "all", tmp_path / "part", second)
    assert (tmp_path / "all/wav.scp").read_text() == "a /a\nc /c\n"
