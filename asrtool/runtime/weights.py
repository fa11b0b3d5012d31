"""Files of weights: safetensors, with a checksum in their metadata."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from asrtool.errors import UserError

CHECKSUM = "asrtool_checksum"


def save_weights(weights: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    """Another program's `metadata` takes the checksum's place."""
    # The format refuses weights that share their memory, as an RNN's do under cuDNN. Only those are copied.
    users = Counter(x.untyped_storage().data_ptr() for x in weights.values())
    packed = {
        name: x.to("cpu", copy=users[x.untyped_storage().data_ptr()] > 1).contiguous()
        for name, x in weights.items()
    }
    path.touch()
    mode = path.stat().st_mode  # the library may put a private file in its place
    try:
        safetensors.torch.save_file(packed, path, metadata or {CHECKSUM: _checksum(packed)})
    except safetensors.SafetensorError as error:
        if found := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from None
        raise
    path.chmod(mode)


def load_weights(path: Path) -> dict[str, Tensor]:
    """A file without a checksum is taken as it is."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            expected = (file.metadata() or {}).get(CHECKSUM)
        weights = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path}: damaged weights ({error}); copy the file again") from None
    if expected and expected != _checksum(weights):
        raise UserError(f"{path}: damaged weights (they do not match their checksum); copy the file again")
    return weights


def _checksum(weights: Mapping[str, Tensor]) -> str:
    """A CRC of the sums of the 4 KB blocks. Summing is several times as fast as a CRC of the bytes."""
    crc = 0
    for name in sorted(weights):
        raw = weights[name].detach().flatten().view(torch.uint8).numpy()
        blocks, rest = np.split(raw, [len(raw) - len(raw) % 4096])
        sums = blocks.view("<u8").reshape(-1, 512).sum(1)
        crc = zlib.crc32(sums.tobytes() + rest.tobytes(), crc)
    return f"{crc:08x}"
