"""Making .venv, the wheel, and `asrtool init`."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from asrtool.cli.init import init

CHECKOUT = Path(__file__).parents[2]

# Stands in for pip: "installs" an empty asrtool, and may be stopped part of the way.
PIP = """
import os, pathlib, sys, sysconfig
if sys.argv[1] == "install":
    with open(os.environ["PIP_CALLS"], "a") as calls:
        print(*sys.argv[1:], sep="\\t", file=calls)
    pathlib.Path(sysconfig.get_path("purelib"), "asrtool.py").touch()
    print("Installing collected packages: numpy, torch, asrtool")
    sys.exit(os.environ.get("PIP_FAULT"))
"""
INSTALL = ["install", "-c", "constraints.txt", "-e", "."]


@pytest.fixture
def installs(project, tmp_path):
    """Turns the project into a fresh clone on a machine with a bare Python. Lists a run's installs."""
    (project.root / ".asrtool-python").unlink()
    (project.root / "asrtool").mkdir()
    for name in ("asrtool/__init__.py", "pyproject.toml", "constraints.txt"):
        (project.root / name).touch()
    venv.create(tmp_path / "bare", symlinks=True)
    (tmp_path / "pip.py").write_text(PIP)

    def run(**options):
        machine = {"PATH": f"{tmp_path}/bare/bin:{os.defpath}", "PYTHONPATH": str(tmp_path)}
        project.run("--stop-stage", 0, PIP_CALLS=str(project.calls), **(machine | options))
        return project.commands()

    return run


def test_a_clone_installs_once_and_again_when_the_pins_change(project, installs):
    assert installs() == [INSTALL]
    assert installs() == []
    (project.root / "constraints.txt").write_text("torch==2.14.0\n")
    assert installs() == [INSTALL]


def test_an_interrupted_install_heals(installs):
    installs(fails=True, PIP_FAULT="stopped")
    assert installs() == [[*INSTALL[:3], "--ignore-installed", "--no-deps", "numpy", "torch"], INSTALL]
    assert installs() == []


def test_an_installed_asrtool_is_used(project, installs):
    assert installs(PATH=f"{Path(sys.executable).parent}:{os.defpath}", PYTHONPATH=str(CHECKOUT)) == []
    assert not (project.root / ".venv").exists()


def test_a_folder_whose_asrtool_is_gone_says_so(project, installs, tmp_path):
    shutil.rmtree(project.root / "asrtool")
    done = project.run(fails=True, PATH=f"{tmp_path}/bare/bin:{os.defpath}", PYTHONPATH="")
    assert "asrtool init" in done.stderr


def test_init_keeps_the_users_files_and_restores_missing_ones(project, caplog):
    edited, removed = project.root / "egs/demo/run.sh", project.root / "bin/stages.sh"
    edited.write_text("mine")
    removed.unlink()
    init(project.root)
    assert edited.read_text() == "mine"
    assert removed.read_bytes() == (CHECKOUT / "bin/stages.sh").read_bytes()
    assert "Kept your own egs/demo/run.sh." in caplog.text


def contents(root):
    return {
        path.relative_to(root): (path.read_bytes(), os.access(path, os.X_OK))
        for path in root.rglob("*")
        if path.is_file()
    }


def test_the_wheel_makes_the_same_folder_as_the_checkout(project, tmp_path, asrtool):
    source = tmp_path / "source"
    shutil.copytree(project.root, source)
    shutil.copytree(CHECKOUT / "asrtool", source / "asrtool", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")

    asrtool("init", tmp_path / "made", cwd=tmp_path / "installed")
    assert contents(tmp_path / "made") == contents(project.root)
