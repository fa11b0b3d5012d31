"""Fetching a model from the Hugging Face Hub."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

from asrtool.errors import UserError


def download(name: str, patterns: list[str]) -> Path:
    """A whole copy in the cache is used as it is, so a run needs no network and its model never changes."""
    with suppress(OSError):
        cached = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        if (cached / "tokenizer.json").exists() and any(cached.glob("model*.safetensors")):
            return cached
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the Hub's client and its HTTP library share no narrower base
        raise UserError(
            f"{name}: there is no such folder, and it could not be downloaded from Hugging Face "
            f"({type(error).__name__}); check the name and the network, or give a folder that holds the model"
        ) from None
