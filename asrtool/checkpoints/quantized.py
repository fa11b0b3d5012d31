"""Loading a model to decode with. A large one is put into int8 once, and then mapped from the user's cache.

The cached copy is whole, so later runs never read the weights in floating point.
"""

import ctypes
import hashlib
import mmap
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System, SystemConfig, assemble
from asrtool.checkpoints.sources import files_of, load_model
from asrtool.config import parse_config
from asrtool.runtime.cache import CacheEntry, Tables
from asrtool.runtime.device import describe_processor
from asrtool.runtime.precision import choose_quantization, set_floats, set_precision
from asrtool.runtime.quantization import Quantization, put_layers, quantize_layers
from asrtool.text.tokens import load_tokenizer

MAKERS = ("checkpoints/*.py", "runtime/int8.py", "runtime/packed_weights.py", "runtime/quantization.py")
MADV_PAGEOUT = 21  # from mman.h
LEAST_BYTES = 2**26  # a smaller model is put into int8 in a moment


def load_for_decoding(path: Path, precision: str, device: torch.device, trust_code: bool = False) -> System:
    """What `load_model` and then `set_precision` give."""
    entry = _entry(path) if device.type == "cpu" and precision in ("auto", "int8") else None
    tables = entry.read() if entry else None
    if tables and (system := _restore(tables, path, precision, trust_code)):
        return system
    plain = load_model(path, trust_code)
    if entry and (quantization := choose_quantization(plain.model, precision, device)):
        tables = entry.read_or_make(lambda: _quantize(plain, quantization), "a copy in int8")
        if system := _restore(tables, path, precision, trust_code):
            return system
    set_precision(plain.model, precision, device)
    return plain


def _entry(path: Path) -> CacheEntry | None:
    entry = CacheEntry("int8", path, _maker(), files_of(path))
    return entry if entry.source_bytes >= LEAST_BYTES else None


def _maker() -> str:
    """A digest of the processor and the code that a copy depends on. Several may share one home."""
    package = Path(__file__).parents[1]
    code = b"".join(file.read_bytes() for pattern in MAKERS for file in sorted(package.glob(pattern)))
    return hashlib.sha256(f"{describe_processor()} {torch.__version__}".encode() + code).hexdigest()[:12]


def _quantize(system: System, quantization: Quantization) -> Tables:
    layers, floats, weights = {}, {}, system.model.state_dict()
    for name, quantized in quantize_layers(system.model, quantization):
        layers[name] = quantized
        if (weight := weights.get(f"{name}.weight")) is not None:
            _page_out(weight)
    for name, weight in weights.items():
        if name.rpartition(".")[0] in layers:  # only its shape is kept
            floats[name] = weight.new_zeros(()).expand_as(weight)
        else:
            is_converted = weight.is_floating_point() and not name.startswith("normalizer.")
            floats[name] = weight.to(quantization.dtype if is_converted else weight.dtype, copy=True)
    with TemporaryDirectory() as folder:
        system.tokenizer.save(Path(folder))
        tokens = {
            file.name: torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8)
            for file in Path(folder).iterdir()
        }
    return {"settings": system.settings(), "tokens": tokens, "floats": floats, "layers": layers}


def _page_out(weight: Tensor) -> None:
    """Let Linux drop the pages that were read from a mapped file. They come back if they are read again."""
    start = weight.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux":
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(weight.nbytes), MADV_PAGEOUT)


def _restore(tables: Tables, path: Path, precision: str, trust_code: bool) -> System | None:
    """Nothing, if `precision` does not mean int8 for this model."""
    config = parse_config(SystemConfig, tables["settings"], str(path), trust_code=trust_code)
    with TemporaryDirectory() as folder:
        for name, contents in tables["tokens"].items():
            Path(folder, name).write_bytes(contents.numpy().data)
        tokenizer = load_tokenizer(config.tokens, Path(folder))
    system, cpu = assemble(config, tokenizer, tables["floats"], path), torch.device("cpu")
    if not (quantization := choose_quantization(system.model, precision, cpu)):
        return None
    put_layers(system.model, quantization.kernel, tables["layers"].items())
    set_floats(system.model, cpu, quantization.dtype)
    return system
