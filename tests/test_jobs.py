"""Shards of `feats` and `decode`: however they are run, stopped and run again, the output is one run's."""

import json
import os
import shlex
import shutil
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from asrtool.data.archives import read_matrix
from asrtool.data.batches import deal
from asrtool.data.datadir import read_data_dir, write_data_dir
from asrtool.data.tables import read_table
from asrtool.errors import UserError
from asrtool.inference.engine import Engine
from asrtool.jobs import launchers
from asrtool.jobs.shards import Store
from tests.runs import finish, run_asrtool, start

# As Kaldi's: it joins the words, replaces JOB anywhere, and gives the line and the log's name to a shell.
LAUNCHER = """
import subprocess, sys
_, lost, jobs, log, *words = sys.argv
for job in range(1, int(jobs.removeprefix("JOB=1:")) + 1):
    if str(job) != lost:
        subprocess.run(["bash", "-c", f"( {' '.join(words)} ) >{log} 2>&1".replace("JOB", str(job))])
"""


@pytest.fixture
def run(command, monkeypatch):
    """`command`, with the arguments where shards look for them."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["asrtool", *map(str, arguments)])
        return command(*arguments)

    return run


@pytest.fixture
def decoding(small_corpus, small_run):
    """With scores, which would show a change that the best text hides."""
    return ["decode", small_run / "model", small_corpus.train, "--nbest", 2, "--device", "cpu"]


@pytest.fixture
def decoded(monkeypatch):
    """The size of each batch that this process decodes."""
    sizes, original = [], Engine.encode

    def noting(self, cuts):
        sizes.append(len(cuts))
        return original(self, cuts)

    monkeypatch.setattr(Engine, "encode", noting)
    return sizes


def journals(out):
    return sorted(out.glob(".shards/*.jsonl"))


def features(directory):
    return {key: read_matrix(entry).tobytes() for key, entry in read_table(directory / "feats.scp").items()}


@given(st.lists(st.floats(0, 100), max_size=40), st.integers(1, 9))
def test_dealing_gives_each_batch_once_and_balances(seconds, shards):
    hands = deal(seconds, shards)
    assert sorted(index for hand in hands for index in hand) == list(range(len(seconds)))
    loads = [sum(seconds[index] for index in hand) for hand in hands]
    assert len(loads) == shards and max(loads) - min(loads) <= max(seconds, default=0) + 1e-9


def test_a_plain_decode_writes_nothing(run, decoding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Store, "__init__", None)
    assert len(run(*decoding).splitlines()) == 32
    assert not os.listdir()


def test_eight_jobs_on_three_utterances(run, small_corpus, small_run, tmp_path):
    write_data_dir(tmp_path, read_data_dir(small_corpus.train)[:3])
    arguments = ["decode", small_run / "model", tmp_path, "--nbest", 2, "--batch-seconds", 5]
    assert run(*arguments, "--nj", 8) == run(*arguments)


def test_a_shard_that_a_kaldi_launcher_lost_is_named_and_alone_done_again(
    run, decoding, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("launcher.py").write_text(LAUNCHER)
    out, launcher = tmp_path / "my JOB's $HOME", shlex.join([sys.executable, "launcher.py"])
    with pytest.raises(UserError, match="shard 2/2 did not finish"):
        run(*decoding, "--out", out, "--nj", 2, "--cmd", f"{launcher} 2")
    assert not (out / "text").exists()
    done = sum(len(json.loads(line)["results"]) for line in journals(out)[0].read_text().splitlines())
    run(*decoding, "--out", out, "--nj", 2, "--cmd", f"{launcher} none")
    assert (out / "log/shard.1.log").read_text() == ""
    assert f"did {16 - done} utterances" in (out / "log/shard.2.log").read_text()
    assert (out / "nbest").read_text() == run(*decoding)
    assert sorted(os.listdir()) == ["launcher.py", out.name] and not (out / ".shards").exists()


def test_own_scheduler_and_merge(run, decoding, decoded, tmp_path):
    expected, arguments = run(*decoding), [*decoding, "--out", tmp_path]
    (tmp_path / ".from-decode").touch()
    (tmp_path / "text").write_text("of an earlier run\n")
    for shard in ("3/3", "1/3", "1/3"):
        run(*arguments, "--shard", shard)
    with pytest.raises(UserError, match="shard 2/3 did not finish"):
        run(*arguments, "--merge")
    assert not (tmp_path / "text").exists()
    run(*arguments, "--shard", "2/3")
    run(*arguments, "--merge")
    assert (tmp_path / "nbest").read_text() == expected
    assert sum(decoded) == 2 * 16


def test_shards_on_unlike_devices_follow_one_plan(run, decoding, decoded, tmp_path, monkeypatch):
    plain = decoding[:3]
    expected, arguments = run(*plain), [*plain, "--out", tmp_path]
    run(*arguments, "--batch-seconds", 5, "--shard", "1/2")
    monkeypatch.setattr("asrtool.inference.recognizer.least_batch_seconds", lambda device: 2400)
    run(*arguments, "--shard", "2/2")
    run(*arguments, "--merge")
    assert (tmp_path / "text").read_text() == expected
    assert sum(decoded) == 2 * 16


def test_a_submitter_without_a_gpu_plans_for_the_gpus_of_its_shards(run, decoding, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        "asrtool.jobs.run.run_job", lambda job, *_: sizes.append(job.engine.options.batch_seconds)
    )
    for options in (["cpu"], ["cuda"], ["cuda", "--batch-seconds", 7]):
        run(*decoding[:3], "--cmd", "slurm", "--nj", 2, "--device", *options)
    assert sizes[0] < 120 and sizes[1:] == [2400, 7]


def decode_until_killed(*arguments):
    original, batches = Engine.encode, iter(range(2))

    def doomed(*given):
        if next(batches, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*given)

    Engine.encode = doomed
    run_asrtool(*arguments)


def test_a_killed_decode_keeps_what_it_had_finished(run, decoding, decoded, tmp_path):
    expected, batches = run(*decoding), decoded.copy()
    assert finish(start(decode_until_killed, *decoding, "--out", tmp_path)) == -signal.SIGKILL
    [journal] = journals(tmp_path)
    journal.write_bytes(journal.read_bytes()[:-20])  # and the second batch was being written
    decoded.clear()
    run(*decoding, "--out", tmp_path)
    assert decoded == batches[1:]
    assert (tmp_path / "nbest").read_text() == expected
    assert json.loads((tmp_path / "speed.json").read_text())["utterances"] == sum(batches[1:])


@pytest.mark.parametrize("changed", ["options.penalty", "model", "input"])
def test_shards_of_another_job_are_never_mixed_in(run, small_corpus, small_run, tmp_path, changed):
    model, data, out = (
        shutil.copytree(small_run / "model", tmp_path / "model"),
        tmp_path / "data",
        tmp_path / "out",
    )
    write_data_dir(data, read_data_dir(small_corpus.train))
    arguments = ["decode", model, data, "--nbest", 2]
    run(*arguments, "--out", out, "--shard", "1/2")
    if changed == "model":
        with (model / "config.yaml").open("a") as config:
            config.write("# changed\n")
    elif changed == "input":
        write_data_dir(data, read_data_dir(data)[1:])
    else:
        arguments += ["--penalty", 1]
    for part in (["--shard", "2/2"], ["--merge"]):
        with pytest.raises(UserError, match=f"differ from this command in `{changed}`"):
            run(*arguments, "--out", out, *part)
    run(*arguments, "--out", out)
    assert (out / "nbest").read_text() == run(*arguments)


def test_the_merge_refuses_a_foreign_shard_and_an_utterance_twice(run, decoding, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    run(*decoding, "--out", ours, "--shard", "1/2")
    run(*decoding, "--out", theirs, "--shard", "2/2", "--penalty", 1)
    for journal, message in [(*journals(theirs), "another model, input or"), (*journals(ours), "also has f")]:
        shutil.copy(journal, ours / ".shards/shard-2-of-2.copy.jsonl")
        with pytest.raises(UserError, match=message):
            run(*decoding, "--out", ours, "--merge")


def test_a_shard_that_is_still_running_is_waited_for(run, decoding, tmp_path):
    with Store(tmp_path / ".shards").holding("shard-1-of-2"):
        again = threading.Thread(target=run, args=(*decoding, "--out", tmp_path))
        again.start()
        again.join(0.5)
        assert not (tmp_path / "text").exists()
    again.join()
    assert len(read_table(tmp_path / "text")) == 16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shard 0/2 --out x", "I from 1 to N"),
        ("--shard 3/2 --out x", "I from 1 to N"),
        ("--shard 1 --out x", "I from 1 to N"),
        ("--shard 1/2", "need --out"),
        ("--merge --out x", "no shards to merge"),
        ("--merge --shard 1/2 --out x", "give one of them"),
        ("--cmd ./none.pl", "no program ./none.pl"),
        ("--cmd '\"'", "balanced quotes"),
        ("--cmd true", "shard 1/1 did not finish"),
    ],
)
def test_mistakes(run, decoding, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        run(*decoding, *shlex.split(options))


def test_local_shards_share_the_cores_and_take_a_gpu_each(tmp_path, monkeypatch):
    script = tmp_path / "shard.sh"
    script.write_text(
        f'cd {shlex.quote(str(tmp_path))}; mkdir "gpu$CUDA_VISIBLE_DEVICES" && sleep 0.1 && '
        'rmdir "gpu$CUDA_VISIBLE_DEVICES" && echo "$2 $CUDA_VISIBLE_DEVICES"'
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    for cores, shards, expected in [(8, [1, 3], {"4 5", "4 7"}), (2, [1, 2, 3, 4, 5], {"1 5", "1 7"})]:
        monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
        launchers.launch("local", script, tmp_path, shards, 5, gpus=2)
        assert {launchers.log_path(tmp_path, shard).read_text().strip() for shard in shards} == expected


def test_feats_in_shards_with_one_lost_and_then_unsharded(run, small_corpus, tmp_path):
    arguments = ["feats", small_corpus.audio, tmp_path, "--config", small_corpus.config]
    for shard in ("1/3", "2/3", "3/3"):
        run(*arguments, "--shard", shard)
    journals(tmp_path)[1].with_suffix(".ark").unlink()
    with pytest.raises(UserError, match="shard 2/3 did not finish"):
        run(*arguments, "--merge")
    run(*arguments, "--nj", 3)
    assert os.listdir(tmp_path / "log") == ["shard.2.log"]
    assert features(tmp_path) == features(small_corpus.train)
    for name in ("text", "utt2spk", "utt2num_frames", "features.yaml"):
        assert (tmp_path / name).read_bytes() == (small_corpus.train / name).read_bytes()
    assert len(list(tmp_path.glob("feats.*.?.ark"))) == 3
    run(*arguments)
    assert [path.suffixes[1:] for path in tmp_path.glob("*.ark")] == [[".1", ".ark"]]


def test_feats_shards_are_balanced_by_true_durations_and_list_what_they_skip(run, tmp_path, caplog):
    import soundfile

    (tmp_path / "data").mkdir()
    for key, seconds in {"a": 1, "b": 1, "c": 3, "d": 1}.items():
        soundfile.write(tmp_path / f"{key}.wav", np.zeros(16000 * seconds), 16000)
    (tmp_path / "data/wav.scp").write_text("".join(f"{key} {tmp_path / key}.wav\n" for key in "abcdz"))
    arguments = ["feats", tmp_path / "data", tmp_path / "out", "--skip-bad"]
    run(*arguments, "--shard", "2/2")
    assert list(json.loads(journals(tmp_path / "out")[0].read_text())["results"]) == ["a", "b", "d"]
    run(*arguments)
    assert "left out 1 that could not be read: z" in caplog.text
    assert list(read_table(tmp_path / "out/feats.scp")) == list("abcd")


def test_a_failed_shard_shows_its_message(run, small_corpus, tmp_path):
    first = read_data_dir(small_corpus.audio)[0]
    write_data_dir(tmp_path / "data", [replace(first, audio=str(tmp_path / "gone.wav"))])
    with pytest.raises(UserError, match=r"(?s)shard 1/2 did not finish.*f4-00: .*gone\.wav: no such file"):
        run("feats", tmp_path / "data", tmp_path / "out", "--nj", 2)


def test_a_batch_that_runs_out_of_memory_is_halved(run, decoding, monkeypatch):
    expected, encode, most = run(*decoding[:3]), Engine.encode, 3

    def cramped(self, cuts):
        torch.empty(2**60 if len(cuts) > most else 0, dtype=torch.uint8)
        return encode(self, cuts)

    monkeypatch.setattr(Engine, "encode", cramped)
    assert run(*decoding[:3], "--batch-seconds", 100) == expected
    most = 0
    with pytest.raises(UserError, match=r"out of memory on cpu with one utterance.*lower --beam"):
        run(*decoding)
