import signal

import pytest

from tests.runs import EXACT, distance, wait_until

pytestmark = pytest.mark.cluster

SETTINGS = [*EXACT, "train.batch_seconds=7.5"]  # five batches


def test_two_nodes_train_together(network, small_corpus, tmp_path):
    torchrun = ["torchrun", "--nnodes=2", "--master-addr=127.0.0.1", "--master-port=29511"]
    train = ["-m", "asrtool", "train", *small_corpus.arguments(tmp_path / "two", *SETTINGS)]
    nodes = [network.start(*torchrun, f"--node-rank={rank}", *train) for rank in range(2)]
    first, second = (node.communicate(timeout=300)[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0], first + second
    assert "2 processes on cpu" in first and "epoch" not in second
    small_corpus.fit(tmp_path / "one", *SETTINGS, "train.accumulate=2")
    assert distance(tmp_path / "two", tmp_path / "one") < 1e-5


def test_local_processes_save_on_a_signal_and_refuse_a_second_run(network, small_corpus, tmp_path):
    train = ["asrtool", "train", *small_corpus.arguments(tmp_path, "train.epochs=10000"), "--nj", 2]
    first = network.start(*train, stdout=(tmp_path / "output").open("w"))
    wait_until((tmp_path / "log.jsonl").exists)
    second = network.run(*train, fails=True)
    first.send_signal(signal.SIGUSR1)
    assert first.wait(120) == 128 + signal.SIGUSR1
    output = (tmp_path / "output").read_text()
    assert "SIGUSR1: saved" in output and "another run is using" in second
    assert "Traceback" not in output + second
