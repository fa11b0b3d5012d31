import shutil
import signal

import pytest

from asrtool.data.datadir import read_sound_entries, write_data_dir
from tests.runs import ROOT, finish, model_bytes, run_asrtool, start, wait_until

pytestmark = pytest.mark.cluster


def queued(slurm):
    return slurm.run("squeue", "--noheader", "--array", "--format=%i").split()


@pytest.fixture
def decoding(small_corpus, small_run):
    return ["decode", small_run / "model", small_corpus.train, "--nbest", 2]


def test_the_recipe_gives_a_local_runs_transcripts(slurm, small_corpus, tmp_path):
    local, queue = tmp_path / "local", tmp_path / "100% slurm"
    demo = ROOT / "egs/demo/corpus"
    held_out = [u for u in read_sound_entries(demo / "dev", [], base=demo) if "04" <= u.id[-2:] < "08"][:16]
    for work in (local, queue):
        shutil.copytree(small_corpus.audio, work / "data/train")
        write_data_dir(work / "data/dev", held_out)
    recipe = [ROOT / "run.sh", "--config", small_corpus.config, "--stage", 2, "--stop-stage", 4, "--ngpu", 0]
    recipe += ["--set", "decode.nbest=2"]
    slurm.run(*recipe, "--work", local)
    output = slurm.run(*recipe, "--work", queue, "--cmd", "slurm --time=5", "--nj", 4)
    assert output.count("submitted Slurm job") == output.count("running 4 of 4 shards") == 3
    for name in ("text", "nbest"):
        path = f"exp/tiny/decode_dev/{name}"
        assert (queue / path).read_text() == (local / path).read_text() != ""


def test_a_cancelled_pending_shard_is_reported_and_repaired(slurm, decoding, command, tmp_path):
    sharded = ["asrtool", *decoding, "--out", tmp_path, "--nj", 2]
    first = slurm.start(*sharded, "--cmd", "slurm --hold")
    wait_until(lambda: queued(slurm), pause=0.3)
    kept, cancelled = sorted(queued(slurm))
    slurm.run("scancel", cancelled)
    slurm.run("scontrol", "release", kept)
    assert "error: shard 2/2 did not finish" in first.communicate(timeout=120)[0]
    assert first.returncode == 1 and not (tmp_path / "text").exists()
    (tmp_path / "log/shard.1.log").unlink()
    assert "running 1 of 2 shards" in slurm.run(*sharded, "--cmd", "slurm")
    assert [path.name for path in (tmp_path / "log").iterdir()] == ["shard.2.log"]
    assert (tmp_path / "nbest").read_text() == command(*decoding)


def test_ending_the_command_cancels_its_array(slurm, decoding, tmp_path):
    process = slurm.start("asrtool", *decoding, "--out", tmp_path, "--nj", 2, "--cmd", "slurm --hold")
    assert any("submitted Slurm job" in line for line in process.stdout)
    process.terminate()
    assert process.wait(60) == 128 + signal.SIGTERM
    assert queued(slurm) == []


def test_sbatchs_refusal_is_shown(slurm, decoding, tmp_path):
    output = slurm.run("asrtool", *decoding, "--out", tmp_path, "--cmd", "slurm -p nowhere", fails=True)
    assert "invalid partition" in output and "sbatch refused the job" in output


def test_a_training_job_requeues_itself_and_finishes(slurm, small_corpus, tmp_path):
    settings = ["train.epochs=40", "train.select_by=last"]
    exp, log = tmp_path / "exp", tmp_path / "job.log"
    submit = ["sbatch", "--parsable", f"--output={log}", ROOT / "bin/train.sbatch"]
    job = slurm.run(*submit, *small_corpus.arguments(exp, *settings)).strip()
    wait_until((exp / "log.jsonl").exists)
    slurm.run("scancel", "--batch", "--signal=USR1", job)  # as Slurm does before the time limit
    assert finish(start(run_asrtool, "train", *small_corpus.arguments(tmp_path / "unbroken", *settings))) == 0
    wait_until(lambda: job not in queued(slurm), 240, pause=1)
    state = slurm.run("scontrol", "show", "job", job)
    assert "JobState=COMPLETED" in state and "Restarts=1" in state, log.read_text()
    assert "SIGUSR1: saved" in log.read_text() and "resuming after" in log.read_text()
    assert model_bytes(exp) == model_bytes(tmp_path / "unbroken")
