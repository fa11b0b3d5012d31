"""End-to-end speech recognition in the Kaldi recipe style."""

from importlib import import_module
from typing import TYPE_CHECKING

from asrtool.errors import Stopped, UserError

if TYPE_CHECKING:
    from asrtool.inference.recognizer import Recognizer, Transcript
    from asrtool.training.experiment import TrainResult, train

__all__ = ["Recognizer", "Stopped", "TrainResult", "Transcript", "UserError", "train"]

# Imported on first use only: `asrtool score` and `asrtool --help` must not pay for torch.
_MODULES = {
    "Recognizer": "inference.recognizer",
    "Transcript": "inference.recognizer",
    "TrainResult": "training.experiment",
    "train": "training.experiment",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'asrtool' has no attribute {name!r}")
    return getattr(import_module(f"asrtool.{_MODULES[name]}"), name)
