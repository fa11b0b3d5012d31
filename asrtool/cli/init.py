"""`asrtool init`"""

import logging
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from asrtool.errors import name_some
from asrtool.files import atomic_file, write_text

log = logging.getLogger(__name__)


def init(directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or existing folder.")]) -> None:
    """Copy run.sh, the recipes and the configs into DIR. Files already there are kept."""
    kept = []
    for name, contents in _recipe_files():
        target = directory / name
        if not (target.exists() or target.is_symlink()):
            with atomic_file(target) as scratch:
                scratch.write_bytes(contents)
                if contents.startswith(b"#!"):
                    mode = scratch.stat().st_mode
                    scratch.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
        elif not target.is_file() or target.read_bytes() != contents:
            kept.append(str(name))
    # bin/environment.sh reads this, so run.sh works without activating the environment.
    write_text(directory / ".asrtool-python", f"{sys.executable}\n")
    if kept:
        log.warning(f"Kept your own {name_some(kept)}. To get asrtool's, move yours away and run this again.")
    log.info(f"The recipes are in {directory}. Next: {shlex.quote(str(directory.absolute() / 'run.sh'))}")


def _recipe_files() -> Iterator[tuple[Path, bytes]]:
    package = Path(__file__).parents[1]
    # setup.py puts them in the wheel; an editable install has them beside the package.
    source = package / "_recipes" if (package / "_recipes").is_dir() else package.parent
    folders = (source / folder for folder in ("bin", "conf", "egs"))
    for path in [source / "run.sh", *(path for folder in folders for path in sorted(folder.rglob("*")))]:
        if path.is_file() and path.suffix != ".pyc":
            yield path.relative_to(source), path.read_bytes()
