from asrtool.data.datadir import Utterance, read_data_dir, write_data_dir
from tests.tones import text_of

EXTRA = "nobody ever says these words"


def test_spoilt_transcripts_come_first_with_their_reasons(command, talk, tmp_path):
    model, audio, words = talk
    spoil = {
        "cut-short": lambda said: text_of(said[:4]),
        "missing-words": lambda said: text_of(said[4:]),
        "extra-words": lambda said: f"{text_of(said[:4])} {EXTRA} {text_of(said[4:])}",
        "unspelt": lambda said: EXTRA,
        "empty": lambda said: "",
        "ok": text_of,
    }
    utterances = []
    for n, (kind, write) in enumerate(spoil.items()):
        start, end = words[8 * n][1] - 0.2, words[8 * n + 8][1] - 0.2
        utterances.append(Utterance(kind, "s", write(words[8 * n :][:8]), str(audio), "talk", start, end))
    write_data_dir(tmp_path / "all", utterances)
    printed = command("data", "audit", model, tmp_path / "all", "--clean", tmp_path / "clean")
    ids, scores, reasons = zip(*(line.split()[:3] for line in printed.splitlines()), strict=True)
    assert ids == reasons and {*ids} == {*spoil} and ids[-1] == "ok"
    assert list(scores) == sorted(scores, key=float, reverse=True) and f"not said: '{EXTRA}'" in printed
    assert [utterance.id for utterance in read_data_dir(tmp_path / "clean")] == ["ok"]


def test_a_weak_model_finds_them_in_real_speech(command, real_data, tmp_path):
    audio, stm = (real_data / f"long/669-129074.{suffix}" for suffix in ("mp3", "stm"))
    rows = [line.split() for line in stm.read_text().splitlines()][:12]
    texts = [row[5:] for row in rows]
    texts[:4] = texts[11], texts[1][:-6], [*texts[2][:9], *EXTRA.split(), *texts[2][9:]], []
    write_data_dir(
        tmp_path,
        [
            Utterance(f"u{n:02}", "s", " ".join(text), str(audio), "talk", float(row[3]), float(row[4]))
            for n, (row, text) in enumerate(zip(rows, texts, strict=True))
        ],
    )
    ranked = command("data", "audit", real_data / "mini-ctc", tmp_path).splitlines()
    reasons = {"u00": "other-text", "u01": "cut-short", "u02": "extra-words", "u03": "empty"}
    assert dict(line.split()[:3:2] for line in ranked[:4]) == reasons
    assert {line.split()[2] for line in ranked[4:]} == {"ok"}
