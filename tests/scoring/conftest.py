import json

import pytest
from typer.testing import CliRunner

from asrtool.cli import app


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in a fresh working directory, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return name

    return write_file


@pytest.fixture
def score():
    """Runs `asrtool score --json` in this process. A user's mistake comes out as a UserError."""

    def run(*arguments):
        done = CliRunner().invoke(app, ["score", "--json", *map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return run


@pytest.fixture
def counts(score):
    """(reference tokens, substitutions, deletions, insertions)"""

    def run(*arguments):
        result = score(*arguments)
        assert result["errors"] == result["sub"] + result["del"] + result["ins"]
        return result["total"], result["sub"], result["del"], result["ins"]

    return run
