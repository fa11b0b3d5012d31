import os
import signal
import subprocess
import sys
import termios
from pathlib import Path

LOGGED = Path(__file__).parents[2] / "bin/logged.py"
BAR = "from tqdm import tqdm; list(tqdm(range(3), 'epoch', disable=None, leave=False)); print('done')"


def logged(log, program):
    return [sys.executable, LOGGED, log, sys.executable, "-c", program]


def test_a_bar_reaches_a_terminal_and_not_the_log(tmp_path):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(logged(tmp_path / "log", BAR), stderr=terminal, check=True)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"epoch:   0%" in shown
    assert (tmp_path / "log").read_bytes().split(b"\n")[1:] == [b"done", b""]


def test_there_is_no_bar_without_a_terminal(tmp_path):
    done = subprocess.run(logged(tmp_path / "log", BAR), capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"done\n")


def test_a_terminated_command_has_its_last_words_and_status_kept(tmp_path):
    program = (
        "import signal, sys, time; signal.signal(signal.SIGTERM, lambda *_: sys.exit('saved')); "
        "print('ready', flush=True); time.sleep(30)"
    )
    with subprocess.Popen(logged(tmp_path / "log", program), stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"ready\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 1
    assert (tmp_path / "log").read_text().endswith("ready\nsaved\n")
