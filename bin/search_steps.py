"""search_steps.py lm|tune YAML [--set KEY=VALUE]...: what an experiment asks for after training.

Prints nothing for a step that is off. Otherwise prints the step's name and then its arguments, one a line.
`asrtool train` has checked these settings.
"""

import sys
from pathlib import Path

from asrtool.config import Config, load_settings

if __name__ == "__main__":
    step, path, *options = sys.argv[1:]
    overrides = [override for override in options[1::2] if override.strip().startswith(step)]
    settings = load_settings(Config, Path(path), overrides).get(step)
    if step == "tune" and settings:
        print(step)
    if step == "lm" and settings is not None:
        text = settings.get("text", [])
        order = ["--order", settings["order"]] if settings.get("order") else []
        words = ["--words"] if settings.get("words") else []
        print(step, *order, *words, *([text] if isinstance(text, str) else text), sep="\n")
