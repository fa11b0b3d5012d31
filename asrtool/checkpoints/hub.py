"""Fetching a model from the Hugging Face Hub."""

import glob
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import HfApi, get_cached_repo_tree, snapshot_download
from huggingface_hub.errors import CachedRepoTreeNotFoundError, GatedRepoError

from asrtool.checkpoints.translate import WEIGHT_FILES
from asrtool.config import read_yaml
from asrtool.errors import UserError, name_some

ESPNET_INDEX = "meta.yaml"
OTHER_WEIGHTS = (".nemo", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".gguf", ".safetensors", ".h5", ".msgpack")


def download(name: str) -> Path:
    """A whole copy in the cache is used as it is, so a run needs no network and its model never changes.

    A copy that lacks a file gets it from the same revision.
    """
    cached = _cached_folder(name)
    try:
        files = _list_files(name, cached)
        if ESPNET_INDEX not in files:
            return _fetch(name, cached, _transformers_files(name, files))
        folder = _fetch(name, cached, [ESPNET_INDEX])
        return _fetch(name, folder, _espnet_files(folder / ESPNET_INDEX))
    except UserError:
        raise
    except GatedRepoError:
        raise UserError(
            f"{name}: this model is gated; accept its terms on its Hugging Face page, "
            "and then log in with `hf auth login` or set HF_TOKEN"
        ) from None
    except Exception as error:  # the Hub's client and its HTTP library share no narrower base
        cause = f"from Hugging Face ({type(error).__name__})"
        if cached:
            raise UserError(
                f"{name}: its copy in {cached} is not whole, and the rest could not be downloaded {cause}; "
                "run once with a network"
            ) from None
        raise UserError(
            f"{name}: there is no such folder, and it could not be downloaded {cause}; check the name and "
            "the network, log in with `hf auth login` if it is private, or give a folder that holds the model"
        ) from None


def _cached_folder(name: str) -> Path | None:
    with suppress(OSError, ValueError):
        return Path(snapshot_download(name, allow_patterns=[], local_files_only=True))
    return None


def _list_files(name: str, cached: Path | None) -> list[str]:
    """The repository's. Another program may have filled the cache without noting that list."""
    with suppress(CachedRepoTreeNotFoundError):
        return [file.path for file in get_cached_repo_tree(name)]
    try:
        # Without a network this fails at once, where the listing would retry for half a minute.
        revision = HfApi().model_info(name, revision=cached.name if cached else None).sha
        return HfApi().list_repo_files(name, revision=revision)
    except Exception:
        if cached and (cached / "config.json").is_file() and any(map(any, map(cached.glob, WEIGHT_FILES))):
            return [file.name for file in cached.iterdir()]
        raise


def _transformers_files(name: str, files: list[str]) -> list[str]:
    """The settings, the tokenizer, and the weights in one format."""
    top = [file for file in files if "/" not in file]
    formats = ([file for file in top if fnmatch(file, pattern)] for pattern in WEIGHT_FILES)
    weights = next(filter(None, formats), None)
    if not weights or "config.json" not in top:
        others = [file for file in files if file.endswith(OTHER_WEIGHTS)]
        found = (
            f"its weights are {name_some(others)}, a format that cannot be read"
            if others
            else "it has no weights"
        )
        raise UserError(f"{name}: {found}; name a copy in transformers' format, or an ESPnet2 model")
    merges = ["merges.txt"] if "merges.txt" in top and "tokenizer.json" not in top else []
    return [*(file for file in top if file.endswith(".json")), *merges, *weights]


def _espnet_files(index: Path) -> list[str]:
    match read_yaml(index):
        case {"files": {"asr_model_file": str(weights)}, "yaml_files": {"asr_train_config": str(config)}}:
            return [weights, config]
    return []  # the importer says what is wrong with it


def _fetch(name: str, cached: Path | None, files: list[str]) -> Path:
    if cached and all((cached / file).is_file() for file in files):
        return cached
    patterns = list(map(glob.escape, files))
    return Path(snapshot_download(name, revision=cached.name if cached else None, allow_patterns=patterns))
