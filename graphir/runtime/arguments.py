"""Checks what a caller feeds, and converts it where no meaning is lost."""

from typing import Any

import numpy as np

from graphir.errors import InputError
from graphir.tensor import Array, DType, TensorInfo


def as_input(name: str, info: TensorInfo, given: Any) -> Array:
    """`given` as an array of the input's type, or an InputError that says what to do."""
    try:
        x = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {name!r} cannot be read as an array: {error}") from None
    if x.dtype != info.dtype.numpy:
        x = _convert(name, info, x, typed=hasattr(given, "dtype"))
    _check_shape(name, info, x)
    return x


def _convert(name: str, info: TensorInfo, x: Array, typed: bool) -> Array:
    """Floats change width, and so do integers that fit. Python's numbers have no width."""
    wanted = info.dtype
    is_float = x.dtype.kind == "f" or x.dtype.name == DType.BFLOAT16
    is_integer = x.dtype.kind in "iu"
    if x.dtype.name == wanted or (not typed and x.size == 0):
        return x.astype(wanted)
    if wanted.is_float and (is_float or (is_integer and not typed)):
        with np.errstate(over="ignore"):
            return x.astype(wanted)
    if wanted.is_integer and is_integer and not (typed and info.quantization):
        if np.array_equal(converted := x.astype(wanted), x):
            return converted
        raise InputError(f"input {name!r} holds numbers that do not fit in {wanted}")
    advice = f"if these are the numbers it expects, pass x.astype(np.{wanted})"
    if x.dtype.kind in "OSU":
        advice = "pass an array of numbers"
    elif is_float and (codes := info.quantization) is not None and codes.axis is None:
        advice = (
            f"quantize it: np.clip(np.round(x / {codes.scale:.9g}) + {codes.zero_point}, "
            f"{np.iinfo(wanted.numpy).min}, {np.iinfo(wanted.numpy).max}).astype(np.{wanted})"
        )
    raise InputError(f"input {name!r} has type {x.dtype}, but the model takes {wanted}; {advice}")


def _check_shape(name: str, info: TensorInfo, x: Array) -> None:
    if info.admits(x.shape):
        return
    message = f"input {name!r} has shape {x.shape}, but the model takes {info.shape}"
    if info.admits((1, *x.shape)):
        message += "; add the batch axis with x[None]"
    elif x.ndim == 4 and info.admits(np.moveaxis(x, 3, 1).shape):
        message += "; if it is channels-last, pass x.transpose(0, 3, 1, 2)"
    elif x.ndim == 4 and info.admits(np.moveaxis(x, 1, 3).shape):
        message += "; if it is channels-first, pass x.transpose(0, 2, 3, 1)"
    else:
        message += "; reshape or resize it to fit"
    raise InputError(message)
