"""`asrtool init`"""

import logging
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.overwrite import Overwrite
from asrtool.errors import name_some

log = logging.getLogger(__name__)


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or existing folder.")],
    overwrite: Overwrite = False,
) -> None:
    """Copy run.sh, the recipes and the configs into DIR, or bring them up to date. Your changes are kept."""
    from asrtool.files import write_text
    from asrtool.outputs import OutputFolder

    output = OutputFolder(directory, "init", overwrite)
    output.check(())
    recipes = {str(name): contents for name, contents in _recipe_files()}
    present = [name for name in recipes if os.path.lexists(directory / name)]
    same = {n for n in present if (directory / n).is_file() and (directory / n).read_bytes() == recipes[n]}
    replaceable = present if overwrite else output.owned(present)
    kept = [name for name in present if name not in same and name not in replaceable]
    with output.staging() as scratch:
        for name in recipes.keys() - same - set(kept):
            (path := scratch / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(recipes[name])
            if recipes[name].startswith(b"#!"):
                mode = path.stat().st_mode
                path.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
    # bin/environment.sh reads this, so run.sh works without activating the environment.
    write_text(directory / ".asrtool-python", f"{sys.executable}\n")
    if kept:
        log.warning(f"Kept your own {name_some(kept)}. To get asrtool's, add --overwrite.")
    log.info(f"The recipes are in {directory}. Next: {shlex.quote(str(directory.absolute() / 'run.sh'))}")


def _recipe_files() -> Iterator[tuple[Path, bytes]]:
    package = Path(__file__).parents[1]
    # setup.py puts them in the wheel; an editable install has them beside the package.
    source = package / "_recipes" if (package / "_recipes").is_dir() else package.parent
    folders = (source / folder for folder in ("bin", "conf", "egs"))
    for path in [source / "run.sh", *(path for folder in folders for path in sorted(folder.rglob("*")))]:
        if path.is_file() and path.suffix != ".pyc":
            yield path.relative_to(source), path.read_bytes()
