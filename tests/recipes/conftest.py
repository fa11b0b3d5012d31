import os
import shlex
import subprocess
import sys

import pytest

from asrtool.cli.init import init

# Stands in for Python: notes each asrtool command, and makes only the files that the stages look for.
STUB = """#!/usr/bin/env bash
[ "$2 $3" = "-m asrtool" ] || exec {python} "$@"
shift 3
(IFS=$'\\t' && echo "$*") >>{calls}
echo "output of $1"
[ "$1" != "$FAILING" ] || exit 3
make_set() {{ mkdir -p "$1" && echo "u1 a b" >"$1/text" && echo "u1 a.wav" >"$1/wav.scp"; }}
case $1 in
  prep) for name in ${{SETS:-train dev test}}; do make_set "$4/$name"; done ;;
  data | feats) make_set "$3" ;;
  train) mkdir -p "$5/model" ;;
  decode) make_set "$5" ;;
esac
"""


class Project:
    """A folder made by `asrtool init`, used from another working directory with no environment active."""

    def __init__(self, parent):
        self.root, self.cwd, self.calls = parent / "my project", parent / "else where", parent / "calls"
        self.cwd.mkdir()
        init(self.root)

    def stub_commands(self):
        stub = self.root / "python"
        stub.write_text(STUB.format(python=shlex.quote(sys.executable), calls=shlex.quote(str(self.calls))))
        stub.chmod(0o755)
        (self.root / ".asrtool-python").write_text(f"{stub}\n")

    def run(self, *arguments, fails=False, **variables):
        self.calls.write_text("")
        environment = {**os.environ, "PATH": os.defpath, "no_proxy": "127.0.0.1", **variables}
        command = [self.root / "run.sh", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.cwd, env=environment, capture_output=True, encoding="utf-8")
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode != 0) == fails, done.stderr
        return done

    def commands(self, name=None):
        """The arguments of the last run's stubbed commands."""
        calls = [line.split("\t") for line in self.calls.read_text().splitlines()]
        return [call for call in calls if name in (None, call[0])]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def stubbed(project):
    project.stub_commands()
    return project
