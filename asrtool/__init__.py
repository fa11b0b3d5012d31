"""End-to-end speech recognition in the Kaldi recipe style."""

from typing import TYPE_CHECKING

from asrtool.errors import UserError

if TYPE_CHECKING:
    from asrtool.inference.recognizer import Recognizer, Transcript

__all__ = ["Recognizer", "Transcript", "UserError"]


def __getattr__(name: str) -> type:
    # On first use only: `asrtool score` and `asrtool --help` must not pay for torch.
    if name in __all__:
        from asrtool.inference import recognizer

        return getattr(recognizer, name)
    raise AttributeError(f"module 'asrtool' has no attribute {name!r}")
