"""Convolutions and matrix products: an exact sum of codes, brought to the output's scale."""

import numpy as np

from graphir.errors import UnsupportedError
from graphir.layers import FullyConnected, MatMul
from graphir.layers.products import CodeProduct, Product
from graphir.reference.codes import round_half_away, saturated_codes
from graphir.reference.dispatch import StoredTensor, stored_kernel
from graphir.reference.quantized.fixed_point import Multiplier
from graphir.reference.quantized.operands import centred, in_float64, output_of
from graphir.tensor import Array, DType, TensorInfo


@stored_kernel
def product(
    layer: Product, x: StoredTensor, w: StoredTensor, bias: StoredTensor | None = None
) -> Array | None:
    if x.info.quantization is None:
        return None
    output = output_of(layer, x, w)
    x_scale, w_scale = _operand_scales(layer, x.info, w.info)
    if x_scale is None or w_scale is None:
        if bias is None:
            return None
        raise UnsupportedError(
            f"the bias has no unit, since the scales of {x.info} and {w.info} vary along a "
            "summed axis; use one scale for the input, and one for each output channel"
        )
    sums = in_float64(layer, centred(x), centred(w))
    if bias is not None:
        sums = sums + bias.data
    assert output.quantization is not None
    y_scale, _ = output.quantization.broadcast(output.rank)

    if layer.rounding == "half_even":
        steps = np.rint(sums.astype(np.float32) * (x_scale * w_scale / y_scale))
        return saturated_codes(steps, output)

    factor = x_scale.astype(np.float64) * w_scale / y_scale
    # LiteRT's reference for FullyConnected alone has no fixed-point multiplier.
    if isinstance(layer, FullyConnected) or x.info.dtype.itemsize > 2:
        return saturated_codes(round_half_away(sums * factor), output)
    multiplier = Multiplier.of(factor)
    wide = x.info.dtype.itemsize == 2 and (bias is None or bias.info.dtype is DType.INT64)
    rescale = multiplier.rescale_wide if wide else multiplier.rescale
    return saturated_codes(rescale(sums.astype(np.int64)), output)


@stored_kernel
def code_product(
    layer: CodeProduct,
    x: StoredTensor,
    w: StoredTensor,
    w_zero: StoredTensor,
    x_zero: StoredTensor | None = None,
) -> Array:
    x_steps = x.data if x_zero is None else x.data.astype(np.int16) - x_zero.data
    sums = in_float64(layer.product, x_steps, w.data.astype(np.int16) - w_zero.data)
    return sums if layer.dtype.is_float else sums.astype(np.int64)


def _operand_scales(
    layer: Product, x: TensorInfo, w: TensorInfo
) -> tuple[Array | None, Array | None]:
    """Each operand's scales, shaped to fit the output; None if they vary within one sum."""
    if isinstance(layer, MatMul):
        return _scales_outside(x, x.rank - 1), _scales_outside(w, w.rank - 2)
    first_summed = x.rank - 1 if isinstance(layer, FullyConnected) else 1
    x_scale = _scales_outside(x, *range(first_summed, x.rank))
    w_scale = _scales_outside(w, *range(1, w.rank))
    return x_scale, None if w_scale is None else w_scale.ravel()


def _scales_outside(info: TensorInfo, *summed: int) -> Array | None:
    assert info.quantization is not None
    scales, _ = info.quantization.broadcast(info.rank)
    return None if any(scales.shape[axis] > 1 for axis in summed) else scales
