"""Warns of a bounded result that inherits a quantization which cannot hold it."""

from fractions import Fraction

import numpy as np

from graphir.errors import warn_caller
from graphir.layers import Arithmetic, Softmax, Unary
from graphir.tensor import TensorInfo

# A logarithm has no lowest value; this is where TFLite cuts it off.
_RANGES = {
    "softmax": (0, 1),
    "sigmoid": (0, 1),
    "hard_sigmoid": (0, 1),
    "tanh": (-1, 1),
    "log_softmax": (-16, 0),
}
_FEWEST_STEPS = 64


def warn_if_lost(layer: Arithmetic, result: TensorInfo) -> None:
    """For a layer that was given no quantization of its own."""
    if not isinstance(layer, Softmax | Unary) or result.quantization is None:
        return
    kind = "log_softmax" if isinstance(layer, Softmax) and layer.log else layer.kind.lower()
    if kind not in _RANGES:
        return
    (low, high), codes = _RANGES[kind], np.iinfo(result.dtype.numpy)
    scales, zeros = result.quantization.broadcast(result.rank)
    lowest, highest = ((float(code) - zeros) * scales for code in (codes.min, codes.max))
    held = np.minimum(highest, high) - np.maximum(lowest, low)
    if (held >= 0.98 * (high - low)).all() and (held / scales >= _FEWEST_STEPS).all():
        return
    scale = Fraction(high - low, 2**codes.bits)
    zero = min(int(codes.min - low / scale), codes.max)
    warn_caller(
        f"{kind} gives values from {low} to {high}, but inherits {result} from its input, which "
        f"loses most of their digits or cuts them off; pass quantization=Quantization({scale}, "
        f"{zero})",
        UserWarning,
    )
