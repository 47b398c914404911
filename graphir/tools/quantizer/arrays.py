"""Between real values and the codes that a quantized model takes and gives."""

import numpy as np
import numpy.typing as npt

from graphir.errors import InputError
from graphir.tensor import Array, TensorInfo


def quantize_array(values: npt.ArrayLike, info: TensorInfo) -> Array:
    """The nearest codes for a tensor such as `model.inputs[name]`. Halves go to even.

    Codes saturate, and NaN becomes the zero point. A tensor of floats gets the values as they are.
    """
    real = _numbers(values, info, kinds="fiubV")
    if info.quantization is None:
        if not info.dtype.is_float:
            raise InputError(f"{info} is not quantized, and holds no floats")
        return real.astype(info.dtype)
    scales, zero_points = info.quantization.broadcast(real.ndim)
    limits = np.iinfo(info.dtype.numpy)
    with np.errstate(over="ignore"):
        steps = np.nan_to_num(np.rint(real.astype(np.float32) / scales))
    return np.asarray(np.clip(steps + zero_points, limits.min, limits.max)).astype(info.dtype)


def dequantize_array(codes: npt.ArrayLike, info: TensorInfo) -> Array:
    """The float32 values of a tensor such as `model.outputs[name]`, quantized or not."""
    if info.quantization is None:
        return _numbers(codes, info, kinds="fiubV").astype(np.float32)
    stored = _numbers(codes, info, kinds="iu")
    scales, zero_points = info.quantization.broadcast(stored.ndim)
    return np.asarray((stored.astype(np.int64) - zero_points).astype(np.float32) * scales)


def _numbers(given: npt.ArrayLike, info: TensorInfo, kinds: str) -> Array:
    """`kinds` are numpy's letters, of which bfloat16 has "V"."""
    if not isinstance(info, TensorInfo):
        raise InputError(f"pass a TensorInfo, such as model.inputs[name], not {info!r:.80}")
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"the numbers do not form an array: {error}") from None
    if array.dtype.kind not in kinds:
        raise InputError(f"an array of {array.dtype} cannot be converted for {info}")
    axis = info.quantization.axis if info.quantization else None
    if axis is not None and (array.ndim != info.rank or array.shape[axis] != info.shape[axis]):
        raise InputError(f"an array of shape {array.shape} does not fit {info}")
    return array
