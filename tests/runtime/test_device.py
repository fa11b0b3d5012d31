import pytest
import torch

from asrtool.errors import UserError
from asrtool.runtime.device import choose_device


@pytest.fixture
def machine(monkeypatch):
    """One GPU, under torch's CUDA 13 wheel."""

    def install(capability, driver_works=True):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])

    return install


@pytest.mark.parametrize(
    ("capability", "driver_works", "cause"), [((7, 0), True, "capability 7.0"), ((9, 0), False, "driver")]
)
def test_an_old_gpu_or_driver_is_told_which_wheel_to_install(
    machine, caplog, capability, driver_works, cause
):
    machine(capability, driver_works)
    with pytest.raises(UserError, match=f"{cause}.*CUDA 13.0.*cu126"):
        choose_device("cuda")
    assert choose_device("auto").type == "cpu"
    assert "cu126" in caplog.text


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 1)])
def test_a_gpu_that_the_wheel_supports_is_used(machine, capability):
    machine(capability)
    assert choose_device("auto").type == choose_device("cuda:0").type == "cuda"
