"""A machine that runs out of something ends the command with a message, not a traceback."""

import errno
import os

import numpy as np
import pytest

from asrtool import cli


def fill_the_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def exhaust_torch():
    import torch

    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: bytearray(2**60), "out of memory"),
        (lambda: np.empty(2**57), "out of memory (Unable to allocate 1.00 EiB"),
        (exhaust_torch, "out of memory"),
        (fill_the_disk, "temporary folder"),
        (os.fsdecode(b"u1 a.wav\nu2 caf\xe9.wav\n").encode, "u2 caf\udce9.wav: this name is not utf-8"),
    ],
)
def test_the_cause_is_named(fail, message):
    with pytest.raises(Exception) as caught:
        fail()
    assert message in cli._message(caught.value)


def test_a_fault_of_our_own_keeps_its_traceback():
    assert cli._message(RuntimeError("shapes differ")) is None
