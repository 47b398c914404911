"""Where TFLite's bilinear resize of quantized images samples them."""

from typing import TypeAlias

import numpy as np

from graphir.kernel.quantized.codes import follows_tflite
from graphir.layers import Resize
from graphir.sizes import same_shape
from graphir.tensor import Array, DType, TensorInfo

Taps: TypeAlias = tuple[Array, Array]
"""Indices and weights, as `Resize.taps` gives them."""


def is_tflite_bilinear(layer: Resize, x: TensorInfo) -> bool:
    (y,) = layer.infer(x)
    plain = Resize(shape=y.shape, method="linear", coordinates=layer.coordinates)
    settings = ("method", "scales", "cubic_coefficient", "extrapolation", "exclude_outside")
    return (
        follows_tflite(layer.rounding, x, y)
        and (x.quantization, x.rank) == (y.quantization, 4)
        and layer.coordinates in ("half_pixel", "align_corners", "asymmetric")
        and all(getattr(layer, name) == getattr(plain, name) for name in (*settings, "antialias"))
        and same_shape(x.shape[::3], y.shape[::3])
    )


def tflite_taps(layer: Resize, x: TensorInfo, axis: int) -> Taps:
    """The weights are float32 for uint8, and else integers that add up to 1024."""
    size, count = x.shape[axis], layer.shape[axis]
    corners = int(layer.coordinates == "align_corners" and count > 1)
    above, below, centred = size - corners, count - corners, layer.coordinates == "half_pixel"
    places: Array
    if x.dtype is DType.UINT8:
        one, half = 1, np.float32(centred / 2)
        places = (np.arange(count, dtype=np.float32) + half) * (np.float32(above) / below) - half
    else:
        one, step = 1024, (1024 * above + below // 2) // below
        places = np.arange(count) * step + centred * (step // 2 - 512)
    indices = np.clip(np.stack([places // one, -(-places // one)], axis=1), 0, size - 1)
    second = places - one * indices[:, 0]
    return indices, np.stack([one - second, second], axis=1)
