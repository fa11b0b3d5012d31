"""Settings of the whole process. The command line makes them; the library leaves its host alone."""

import ctypes
import os

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def tune_process() -> None:
    """Make a process that is given over to asrtool faster. Call it before torch is imported."""
    # By default a thread spins for milliseconds on one that another job has pushed off its core, at each
    # operation. Two jobs that share their cores then run many times slower than one after the other.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # oneDNN compiles a kernel for each shape of each bf16 product, and by default keeps only 1,024.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "8192")
    # By default glibc gives a freed tensor's pages back, and the next layer pays to get them again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)
