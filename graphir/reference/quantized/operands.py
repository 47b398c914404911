"""What the quantized kernels share: their view of a tensor, and of the real-valued kernels."""

from __future__ import annotations

import math

import attrs
import numpy as np
import numpy.typing as npt

from graphir.layers import Arithmetic, Compare, Quantize
from graphir.reference.dispatch import StoredTensor, compute
from graphir.tensor import Array, DType, TensorInfo

_ACTIVATION_TYPES = (DType.UINT8, DType.INT8, DType.INT16)


@attrs.frozen
class Encoding:
    """A type with one scale and one zero point."""

    dtype: DType
    scale: float
    zero: int

    @staticmethod
    def of(info: TensorInfo) -> Encoding:
        assert info.quantization is not None
        return Encoding(info.dtype, info.quantization.scale, info.quantization.zero_point)

    @property
    def lowest(self) -> int:
        return int(np.iinfo(self.dtype.numpy).min)

    @property
    def highest(self) -> int:
        return int(np.iinfo(self.dtype.numpy).max)

    def real(self, codes: npt.ArrayLike) -> Array:
        return np.asarray((np.asarray(codes, np.float32) - self.zero) * self.scale)

    def codes(self, steps: Array) -> Array:
        """The saturated codes that lie `steps` from the zero point."""
        return np.asarray(np.clip(steps + self.zero, self.lowest, self.highest))

    def is_about(self, scale: float, zero: int) -> bool:
        """Whether this is an output encoding that TFLite fixes. Old files have 1/255 for 1/256."""
        return self.zero == zero and math.isclose(self.scale, scale, rel_tol=1 / 250)


def fixed_point_output(layer: Arithmetic | Quantize, *inputs: StoredTensor) -> Encoding | None:
    """The output's encoding, if the layer asks for TFLite's arithmetic and it covers the types."""
    if not follows_tflite(layer, *(x.info for x in inputs)):
        return None
    output = output_of(layer, *inputs)
    return Encoding.of(output) if follows_tflite(layer, output) else None


def follows_tflite(layer: Arithmetic | Compare | Quantize, *infos: TensorInfo) -> bool:
    types = (*_ACTIVATION_TYPES, DType.INT32) if isinstance(layer, Quantize) else _ACTIVATION_TYPES
    return layer.rounding == "fixed_point" and all(
        info.dtype in types and info.quantization and len(info.quantization.scales) == 1
        for info in infos
    )


def output_of(layer: Arithmetic | Quantize, *inputs: StoredTensor) -> TensorInfo:
    (output,) = layer.infer(*(x.info for x in inputs))
    return output


def scale_of(x: StoredTensor) -> float:
    return Encoding.of(x.info).scale


def centred(x: StoredTensor) -> Array:
    """The codes less their zero point: the real values, in steps of the scale."""
    assert x.info.quantization is not None
    return np.asarray(x.data - x.info.quantization.broadcast(x.info.rank)[1])


def in_float64(layer: Arithmetic, *arrays: Array) -> Array:
    """The layer's real-valued kernel in float64, where sums of codes are exact."""
    plain = attrs.evolve(layer, quantization=None)
    inputs = [
        StoredTensor(x.astype(np.float64), TensorInfo(x.shape, DType.FLOAT64)) for x in arrays
    ]
    return compute(plain, inputs, [output_of(plain, *inputs)])[0]
