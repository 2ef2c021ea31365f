"""The element types of the tensor IR. They are NumPy dtypes, which unlike MLIR's types have a signedness."""

from typing import Any

import numpy as np

DType = np.dtype[Any]
BOOL, INT, FLOAT = np.dtype(np.bool_), np.dtype(np.int64), np.dtype(np.float64)
FLOAT32 = np.dtype(np.float32)


def kind(dtype: DType) -> str:
    """`b`oolean, signed `i`nteger, `u`nsigned, `f`loat or `c`omplex. NumPy doesn't call bfloat16 a float."""
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def bits(dtype: DType) -> int:
    return 1 if dtype == BOOL else 8 * dtype.itemsize


def element_type(dtype: DType) -> str:
    """The MLIR type of a scalar, in which integers are signless."""
    letter, width = kind(dtype), bits(dtype)
    if letter not in "biufc" or width > (128 if letter == "c" else 64):
        raise TypeError(f"{dtype} is no type of number that can be compiled")
    if letter == "c":
        return f"complex<f{width // 2}>"
    return f"i{width}" if letter != "f" else f"f{width}" if dtype.kind == "f" else "bf16"


def real_type(dtype: DType) -> DType:
    """The type of a complex number's parts. Any other type is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def is_narrow_float(dtype: DType) -> bool:
    return kind(dtype) == "f" and bits(dtype) < 32


def widened(dtype: DType) -> DType:
    """float32 in the place of a narrower float."""
    return FLOAT32 if is_narrow_float(dtype) else dtype
