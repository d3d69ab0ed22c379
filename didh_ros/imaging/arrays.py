"""The array type alias, and array views of externally owned memory."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def wrap_address(address: int, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return a writable `shape` x `dtype` view of the memory at `address`.

    The view is valid only until the owner frees that memory.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = (ctypes.c_byte * size).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
