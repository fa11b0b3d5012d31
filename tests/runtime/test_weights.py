import random
import resource

import pytest
import safetensors.torch
import torch

from asrtool.errors import UserError
from asrtool.runtime.weights import load_weights, save_weights

WEIGHTS = {
    "odd": torch.arange(3, dtype=torch.uint8),
    "matrix": torch.randn(201, 103, generator=torch.Generator().manual_seed(0)),
    "half": torch.linspace(1, 2, 9001).bfloat16(),
    "count": torch.tensor(7),
    "empty": torch.zeros(0, 4),
    "flags": torch.tensor([True, False]),
}


@pytest.mark.parametrize("save", [save_weights, safetensors.torch.save_file])
def test_weights_come_back_with_or_without_a_checksum(save, tmp_path):
    save(WEIGHTS, tmp_path / "weights")
    torch.testing.assert_close(load_weights(tmp_path / "weights"), WEIGHTS, atol=0, rtol=0)


@pytest.mark.parametrize("size", [1, 16384])
@pytest.mark.parametrize("fill", [bytes, random.Random(0).randbytes])
def test_overwritten_bytes_are_named_as_damage(size, fill, tmp_path):
    save_weights(WEIGHTS, tmp_path / "weights")
    whole = (tmp_path / "weights").read_bytes()
    for start in [0, *range(1000, len(whole) - size, 4999), len(whole) - size - 1]:
        damaged = whole[:start] + fill(size) + whole[start + size :]
        if damaged != whole:
            (tmp_path / "damaged").write_bytes(damaged)
            with pytest.raises(UserError, match="damaged: damaged weights"):
                load_weights(tmp_path / "damaged")


def test_the_file_is_an_ordinary_one_and_a_failed_write_names_its_cause(tmp_path):
    (tmp_path / "plain").touch()
    save_weights(WEIGHTS, tmp_path / "weights")
    assert (tmp_path / "weights").stat().st_mode == (tmp_path / "plain").stat().st_mode
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_weights(WEIGHTS, tmp_path / "other")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
