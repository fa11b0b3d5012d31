"""Filterbanks against Kaldi and lhotse, and scoring against compute-wer and sclite, as whole processes.

Kaldi's programs and `sctk` must be on PATH. Run as a script, this file is one of lhotse's processes.
"""

import os
import random
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from harness import ASRTOOL, Comparison, Missing, Process, Row, Setting

HOURS, BINS = 20, 80
COPIES = 23  # of two systems' 2,620 utterances: 120,520 in all
# The chance that a word is changed, dropped or followed by another, to take the WER from 3% to 20%.
SUBSTITUTED, DELETED, INSERTED = 0.12, 0.025, 0.025


def _program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise Missing(f"needs {name} on PATH")
    return path


def _write_lines(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def lhotse_features(wav_list: str, archive: str, index: str) -> None:
    """Its extractor in a plain loop, without the manifests and compression of its own jobs."""
    import kaldi_native_io
    import soundfile
    import torch
    from lhotse import Fbank, FbankConfig

    torch.set_num_threads(1)
    extractor = Fbank(FbankConfig(num_filters=BINS, dither=0, snip_edges=True, high_freq=0))
    with kaldi_native_io.FloatMatrixWriter(f"ark,scp:{archive},{index}") as writer, torch.inference_mode():
        for key, path in map(str.split, Path(wav_list).read_text().splitlines()):
            samples = soundfile.read(path, dtype="int16")[0].astype("float32")
            writer.write(key, extractor.extract(samples, 16000))


def _wav_lines(source: Path, folder: Path) -> tuple[list[str], float]:
    """A wav.scp of HOURS, and its seconds. The files are links to WAV copies of the corpus."""
    import soundfile

    copies, lines, seconds = [], [], 0.0
    for path in sorted(source.rglob("*.flac")):
        samples, rate = soundfile.read(path, dtype="int16")
        soundfile.write(folder / f"{path.stem}.wav", samples, rate)
        copies.append((folder / f"{path.stem}.wav", len(samples) / rate))
    for number, (path, duration) in enumerate(cycle(copies)):
        if seconds >= 3600 * HOURS:
            break
        os.link(path, folder / f"{number:06}.wav")
        lines.append(f"{number:06} {folder / f'{number:06}.wav'}")
        seconds += duration
    return lines, seconds


def _at_once(commands: Iterable[Sequence[Any]]) -> list[str]:
    """One command that runs these side by side, and fails if any does."""
    started = [f'{shlex.join(map(str, command))} & jobs="$jobs $!";' for command in commands]
    return ["sh", "-c", " ".join([*started, "for job in $jobs; do wait $job || exit; done"])]


def _some_features(folder: Path, _: str) -> Any:
    """Every 500th utterance's frames."""
    import kaldiio
    import numpy as np

    lines = sorted(line for path in folder.glob("feats*.scp") for line in path.read_text().splitlines())
    return np.concatenate([kaldiio.load_mat(line.split()[1]) for line in lines[::500]])


def _difference(ours: Any, theirs: Any) -> str:
    gaps = abs(ours - theirs)
    return f"log energies differ by {gaps.mean():.0e} on average, {gaps.max():.0e} at most"


def filterbanks(setting: Setting) -> Comparison:
    """Each peer runs as a process for each core, on its share of the list."""
    kaldi, python = _program("compute-fbank-feats"), setting.python_with("lhotse", "kaldi_native_io")
    data, out, cores = setting.work / "data", setting.work / "feats", len(os.sched_getaffinity(0))
    data.mkdir()
    lines, seconds = _wav_lines(setting.data("LibriSpeech"), setting.work)
    _write_lines(data / "wav.scp", lines)
    parts = [
        (
            _write_lines(setting.work / f"wav.{n}.scp", lines[n::cores]),
            out / f"{n}.ark",
            out / f"feats.{n}.scp",
        )
        for n in range(cores)
    ]

    def clear() -> None:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        os.sync()

    side = partial(Process, read=partial(_some_features, out), before=clear)
    alone = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    options = [f"--num-mel-bins={BINS}", "--dither=0"]
    kaldis = ([kaldi, *options, f"scp:{wavs}", f"ark,scp:{ark},{scp}"] for wavs, ark, scp in parts)
    sides = {
        "asrtool": side([*ASRTOOL, "feats", data, out]),
        "Kaldi": side(_at_once(kaldis), environment=alone),
        "lhotse": side(_at_once([python, __file__, *part] for part in parts), environment=alone),
    }
    row = Row(f"Filterbanks of {HOURS} hours, whole process", "asrtool", ("Kaldi", "lhotse"), 2, _difference)
    return Comparison(sides, [row], seconds)


def _kinds_of_error(output: str) -> tuple[str, ...]:
    """(sub, del, ins), from Kaldi's line or from sclite's table."""
    if line := re.search(r"(\d+) ins, (\d+) del, (\d+) sub", output):
        return line.groups()[::-1]
    return re.search(r"Sum +\|.*?\| *\d+ +(\d+) +(\d+) +(\d+)", output).groups()


def _same_counts(ours: tuple[str, ...], theirs: tuple[str, ...]) -> str:
    verdict = "the same" if ours == theirs else f"against {', '.join(theirs)}"
    return f"sub, del, ins {', '.join(ours)}: {verdict}"


def _repeated(setting: Setting, *names: str) -> Iterable[tuple[str, str]]:
    """The ids and texts of COPIES of these tables of LibriSpeech test-clean."""
    tables = [
        sorted(setting.data(f"hypotheses/test-clean.{name}").read_text().splitlines()) for name in names
    ]
    for copy, table in enumerate(tables * COPIES):
        yield from (f"{copy:02}-{line}".partition(" ")[::2] for line in table)


def _with_errors(records: Iterable[tuple[str, str]], words: Sequence[str]) -> Iterable[tuple[str, str]]:
    draw = random.Random(0)
    chances = (SUBSTITUTED, DELETED, INSERTED, 1 - SUBSTITUTED - DELETED - INSERTED)
    for key, text in records:
        forms = draw.choices(("{1}", "", "{0} {1}", "{0}"), chances, k=len(text.split()))
        changed = (
            form.format(word, draw.choice(words)) for form, word in zip(forms, text.split(), strict=True)
        )
        yield key, " ".join(filter(None, changed))


def _scorer(*arguments: Any, **environment: str) -> Process:
    return Process([*ASRTOOL, "score", *arguments], _kinds_of_error, environment=environment)


def compute_wer(setting: Setting) -> Comparison:
    """compute-wer has one thread, so asrtool is also timed with one core."""
    kaldi, systems = _program("compute-wer"), partial(_repeated, setting, "rnnt.hyp", "rnnt-lm.hyp")
    words = setting.data("hypotheses/test-clean.rnnt.hyp").read_text().split()
    tables = {"ref": _repeated(setting, "ref", "ref"), "3": systems()}
    tables["20"] = _with_errors(systems(), [word for word in words if word.isalpha()])
    ref, low, high = (_write_lines(setting.work / name, map(" ".join, rows)) for name, rows in tables.items())
    calls = [setting.data(f"hypotheses/earnings21.{side}") for side in ("ref", "hyp")]
    sides, rows = {}, []
    for title, short, files in (
        ("120,520 utterances at 3% WER", "3%", (ref, low)),
        ("120,520 utterances at 20% WER", "20%", (ref, high)),
        ("three calls of a line each", "calls", calls),
    ):
        peer = f"compute-wer, {short}"
        sides[peer] = Process([kaldi, *(f"ark:{file}" for file in files)], _kinds_of_error)
        own = {title: _scorer(*files)}
        if files is not calls:
            own[f"{title}, on one core"] = _scorer(*files, OMP_NUM_THREADS="1")
        sides |= own
        rows += [Row(f"Scoring {name}", name, (peer,), 1, _same_counts) for name in own]
    return Comparison(sides, rows)


def sclite(setting: Setting) -> Comparison:
    """sclite needs 5 GB."""
    sctk = _program("sctk")
    ref, hyp = (
        _write_lines(setting.work / name, (f"{text} ({key})" for key, text in _repeated(setting, *tables)))
        for name, tables in (("ref.trn", ("ref", "ref")), ("hyp.trn", ("rnnt.hyp", "rnnt-lm.hyp")))
    )
    theirs = [sctk, "sclite", "-r", ref, "-h", hyp, "-i", "spu_id", "-D", "-o", "rsum", "stdout"]
    sides = {"asrtool": _scorer(ref, hyp, "--sclite"), "sclite": Process(theirs, _kinds_of_error)}
    row = Row("Scoring 120,520 utterances with `--sclite`", "asrtool", ("sclite",), 10, _same_counts)
    return Comparison(sides, [row])


JOBS = {"filterbanks": filterbanks, "compute-wer": compute_wer, "sclite": sclite}

if __name__ == "__main__":
    lhotse_features(*sys.argv[1:])
