import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.runs import small_corpus, small_run  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora and peers' outputs."""
    if not os.environ.get("ASRTOOL_TEST_DATA"):
        pytest.skip("ASRTOOL_TEST_DATA is not set")
    return Path(os.environ["ASRTOOL_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def program():
    """Finds another tool, such as one of Kaldi's, on PATH."""

    def find(name):
        return shutil.which(name) or pytest.skip(f"{name} is not on PATH")

    return find


@pytest.fixture(scope="session")
def asrtool():
    """Runs the command as a user would. With `fails`, expects one clean message and a non-zero exit."""

    def run(*arguments, fails=False, **options):
        command = [sys.executable, "-m", "asrtool", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode != 0) == fails, done.stderr
        return done

    return run


@pytest.fixture
def no_grad():
    import torch

    with torch.no_grad():
        yield


@pytest.fixture
def command(capsys):
    """Runs the command in this process, which saves importing torch again. Gives its standard output."""
    from asrtool.cli import app

    def run(*arguments):
        capsys.readouterr()
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return run
