"""Layers that work out a quantization for themselves."""

import attrs
import numpy as np

from graphir.errors import GraphError, ShapeError
from graphir.layers.base import Layer
from graphir.layers.elementwise import Elementwise
from graphir.tensor import DType, TensorInfo

# A step of the range, and its reciprocal, must fit in float32.
_NARROWEST = 2.0**-100


@attrs.frozen(kw_only=True)
class DynamicQuantize(Layer):
    """Spreads the range of a float32 tensor, widened to hold 0, over uint8, as ONNX does.

    The outputs are the codes (plain uint8), the scale (a float32 scalar; 1 if all is 0) and the
    zero point (a uint8 scalar).
    """

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, TensorInfo, TensorInfo]:
        if x.dtype is not DType.FLOAT32:
            raise ShapeError(f"takes float32, not {x}")
        return TensorInfo(x.shape, DType.UINT8), TensorInfo(()), TensorInfo((), DType.UINT8)


@attrs.frozen(kw_only=True)
class FakeQuantize(Elementwise):
    """Rounds floats to the nearest of 2 ** bits even steps from `low` to `high`.

    As in TensorFlow, the range is first shifted so that 0 is one of the steps, and
    `narrow_range` leaves one step out.
    """

    low: float = -6.0
    high: float = 6.0
    bits: int = 8
    narrow_range: bool = False

    def __attrs_post_init__(self) -> None:
        with np.errstate(all="ignore"):
            span = np.float32(self.high) - np.float32(self.low)
        if not _NARROWEST <= span <= 1 / _NARROWEST:
            raise GraphError(
                f"low ({self.low}) must be below high ({self.high}), by 2**-100 to 2**100"
            )
        if not 2 <= self.bits <= 16:
            raise GraphError(f"bits must be from 2 to 16, not {self.bits}")

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if not x.dtype.is_float:
            raise ShapeError(f"takes a floating-point tensor, not {x}")
        return (x,)
