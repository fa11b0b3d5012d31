"""Other toolkits' checkpoints on our own models: a config translation and a key renaming for each source."""

import os
import re
from importlib import import_module
from pathlib import Path

from asrtool.checkpoints.model_dir import CONFIG, WEIGHTS, System, load_system
from asrtool.checkpoints.translate import read_json
from asrtool.errors import UserError

HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
# The module of this package that imports each of transformers' model types.
IMPORTERS = {
    "granite_speech5_ctc": "granite",
    "hubert": "wav2vec2",
    "nemotron_asr_streaming": "nemotron",
    "parakeet_ctc": "parakeet",
    "parakeet_rnnt": "parakeet",
    "parakeet_tdt": "parakeet",
    "wav2vec2": "wav2vec2",
    "whisper": "whisper",
}
OTHER_FORMATS = {
    "*.nemo": "in NeMo's format",
    "*.onnx": "an ONNX graph",
    "model.bin": "in CTranslate2's format",
    "*.bin": "weights alone",
}


def locate(model: str | os.PathLike[str]) -> Path:
    """A path as it is, or the local copy of a Hugging Face name, which is downloaded on first use."""
    path = Path(model)
    # A misspelt path under an existing folder must not be sent to the Hub.
    if path.exists() or path.parent.exists() or not HUB_NAME.fullmatch(str(model)):
        return path
    from asrtool.checkpoints.hub import download

    return download(str(model))


def load_model(model: str | os.PathLike[str], trust_code: bool = False, need_head: bool = True) -> System:
    """A model directory, a Hugging Face name or folder, or an ESPnet2 experiment directory or checkpoint.

    The weights have the precision that they were stored in, until `set_precision`.
    """
    path = locate(model)
    if (path / "config.json").is_file():
        kind = read_json(path / "config.json").get("model_type")
        if kind is None:
            _refuse_other_formats(path)
        if not isinstance(kind, str) or kind not in IMPORTERS:
            raise UserError(
                f"{model}: model_type '{kind}' is not supported; these are: {', '.join(IMPORTERS)}"
            )
        system: System = import_module(f"asrtool.checkpoints.{IMPORTERS[kind]}").load(path)
        if system.headless and need_head:
            raise UserError(
                f"{model} was pretrained without text, so it cannot transcribe yet; "
                f"fine-tune it first, with `asrtool train --init {model}`"
            )
        return system
    if _is_espnet(path):
        from asrtool.checkpoints import espnet

        return espnet.load(path)
    if not path.exists() and HUB_NAME.fullmatch(str(model)):
        raise UserError(
            f"{model}: there is no such model in the folder {path.parent}; "
            "if this is a Hugging Face name, run where no folder has that name"
        )
    if not (path / WEIGHTS).exists():
        _refuse_other_formats(path)
    return load_system(path, trust_code)


def _refuse_other_formats(path: Path) -> None:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    for pattern, description in OTHER_FORMATS.items():
        for file in files:
            if file.match(pattern) and file.exists():
                raise UserError(
                    f"{file}: this is {description}, which cannot be read; "
                    "give the model in transformers' format, as a folder with its config.json"
                )


def files_of(path: Path) -> list[Path]:
    """The files that make a located model what it is."""
    if _is_espnet(path):
        from asrtool.checkpoints.espnet import choose_files

        return list(choose_files(path))
    return sorted(filter(Path.is_file, path.glob("[!.]*")))


def _is_espnet(path: Path) -> bool:
    experiment = (path / CONFIG).is_file() and any(path.glob("*.pth")) and not (path / WEIGHTS).exists()
    return experiment or path.suffix == ".pth" or (path / "meta.yaml").is_file()
