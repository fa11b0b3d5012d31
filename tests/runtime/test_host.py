import os
import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, gc, importlib, os, pkgutil, signal, sys
import numpy, torch

def host():
    flags = torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cudnn.benchmark, torch.is_grad_enabled()
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), flags, handlers, torch.get_num_threads(), gc.get_threshold()

symbols = []
sys.addaudithook(lambda event, arguments: event == "ctypes.dlsym" and symbols.append(arguments[1]))
torch.set_num_threads(2)
before = host()
import asrtool
for module in pkgutil.walk_packages(asrtool.__path__, "asrtool."):
    if module.name != "asrtool.__main__":
        importlib.import_module(module.name)
asrtool.Recognizer.load(sys.argv[1], "cpu").transcribe(numpy.random.default_rng(0).normal(0, 0.1, 16000))
assert host() == before, (host(), before)
assert "mallopt" not in symbols

asrtool.runtime.host.tune_process()
assert host() != before and "mallopt" in symbols
"""


def test_importing_and_decoding_change_nothing_in_the_host(small_run):
    environment = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    command = [sys.executable, "-c", PROGRAM, small_run / "model"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP reports its spin count")
def test_the_commands_threads_do_not_spin_for_long(tmp_path):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-m", "asrtool", "feats", tmp_path, tmp_path / "out"]
    done = subprocess.run(command, env=environment | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True)
    assert b"GOMP_SPINCOUNT = '3000'" in done.stderr
