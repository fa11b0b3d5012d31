"""Ships the recipes inside the package, for `asrtool init`. Everything else is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithRecipes(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # `asrtool init` then copies from the checkout
            return
        recipes = Path(self.build_lib, "asrtool", "_recipes")
        shutil.rmtree(recipes, ignore_errors=True)
        for folder in ("bin", "conf", "egs"):
            shutil.copytree(folder, recipes / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        shutil.copy("run.sh", recipes)


setup(cmdclass={"build_py": BuildWithRecipes})
