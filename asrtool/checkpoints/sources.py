"""Other toolkits' checkpoints on our own models: a config translation and a key renaming for each source."""

import os
import re
from pathlib import Path

from asrtool.checkpoints.model_dir import CONFIG, WEIGHTS, System, load_system
from asrtool.errors import UserError

HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
HUB_FILES = ["*.json", "model.safetensors", "model-*.safetensors"]


def locate(model: str | os.PathLike[str]) -> Path:
    """A path as it is, or the local copy of a Hugging Face name, which is downloaded on first use."""
    path = Path(model)
    # A misspelt path under an existing folder must not be sent to the Hub.
    if path.exists() or path.parent.exists() or not HUB_NAME.fullmatch(str(model)):
        return path
    from asrtool.checkpoints.hub import download

    return download(str(model), HUB_FILES)


def load_model(model: str | os.PathLike[str], trust_code: bool = False) -> System:
    """A model directory, a Hugging Face name or folder, or an ESPnet2 experiment directory or checkpoint.

    The weights have the precision that they were stored in, until `set_precision`.
    """
    path = locate(model)
    if (path / "config.json").is_file():
        from asrtool.checkpoints import parakeet, whisper
        from asrtool.checkpoints.translate import read_json

        kind = read_json(path / "config.json").get("model_type")
        importers = {"parakeet_ctc": parakeet.load, "parakeet_tdt": parakeet.load, "whisper": whisper.load}
        if kind not in importers:
            raise UserError(
                f"{model}: model_type '{kind}' is not supported; these are: {', '.join(importers)}"
            )
        return importers[kind](path)
    if _is_espnet(path):
        from asrtool.checkpoints import espnet

        return espnet.load(path)
    if not path.exists() and HUB_NAME.fullmatch(str(model)):
        raise UserError(
            f"{model}: there is no such model in the folder {path.parent}; "
            "if this is a Hugging Face name, run where no folder has that name"
        )
    return load_system(path, trust_code)


def files_of(path: Path) -> list[Path]:
    """The files that make a located model what it is."""
    if _is_espnet(path):
        from asrtool.checkpoints.espnet import choose_checkpoint

        checkpoint = choose_checkpoint(path)
        return [checkpoint, checkpoint.with_name(CONFIG)]
    return sorted(filter(Path.is_file, path.glob("[!.]*")))


def _is_espnet(path: Path) -> bool:
    experiment = (path / CONFIG).is_file() and any(path.glob("*.pth")) and not (path / WEIGHTS).exists()
    return experiment or path.suffix == ".pth"
