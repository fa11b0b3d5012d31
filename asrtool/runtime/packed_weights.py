"""oneDNN's packed weights as plain bytes and back, so that a file of them can be mapped and used in place.

torch hides their memory from Python. Its stable C interface, through which compiled models map their own
weights, does not.
"""

import ctypes
from collections.abc import Mapping
from ctypes import byref, c_int64, c_void_p

import numpy as np
import torch
from torch import Tensor


def can_view_packed() -> bool:
    """Whether this torch has the names that are used here, some of which are private."""
    names = {
        torch.ops.mkldnn: ("_nbytes", "data_ptr", "_get_mkldnn_serialized_md"),
        ctypes.CDLL(torch._C.__file__): (
            "aoti_torch_create_tensor_from_blob_v2",
            "aoti_torch_layout__mkldnn",
        ),
        getattr(torch._C, "_aoti", None): ("alloc_tensor_by_stealing_from_void_ptr",),
    }
    return all(hasattr(owner, name) for owner in names for name in names[owner])


def packed_bytes(packed: Tensor) -> dict[str, Tensor]:
    operators = torch.ops.mkldnn
    contents = torch.from_numpy(np.empty(operators._nbytes(packed), np.int8))
    ctypes.memmove(contents.data_ptr(), operators.data_ptr(packed), len(contents))
    return {
        "packed": contents,
        "packed_shape": torch.tensor(packed.shape),
        "packed_layout": operators._get_mkldnn_serialized_md(packed),
    }


def view_packed(stored: Mapping[str, Tensor]) -> Tensor:
    """The tensor that `packed_bytes` was given. It borrows their memory, so the caller must keep them."""
    contents, shape, layout = stored["packed"], stored["packed_shape"], stored["packed_layout"]
    library, handle, sizes = ctypes.CDLL(torch._C.__file__), c_void_p(), c_void_p(shape.data_ptr())
    failed = library.aoti_torch_create_tensor_from_blob_v2(
        c_void_p(contents.data_ptr()),
        c_int64(len(shape)),
        sizes,
        sizes,  # in place of strides, which the layout overrules
        c_int64(0),
        library.aoti_torch_dtype_int8(),
        library.aoti_torch_device_type_cpu(),
        -1,
        byref(handle),
        library.aoti_torch_layout__mkldnn(),
        c_void_p(layout.data_ptr()),
        c_int64(len(layout)),
    )
    if failed:
        raise RuntimeError("torch could not read oneDNN's packed weights")
    capsule = ctypes.pythonapi["PyCapsule_New"]  # unlike the attribute, this is a copy that is ours to change
    capsule.restype = ctypes.py_object
    return torch._C._aoti.alloc_tensor_by_stealing_from_void_ptr(capsule(handle, None, None))
