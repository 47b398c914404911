"""Normalizations. Those of floats are mostly decomposed, and fused, instead."""

from graphir.kernel import functions as fn
from graphir.kernel.descriptions.sliding import combined_along, padded
from graphir.kernel.quantized import reduction as quantized
from graphir.kernel.script import Script, TypedView
from graphir.layers import BatchNorm, L2Normalize, LocalResponseNorm, Normalize


def batch_norm(
    script: Script, layer: BatchNorm, y: TypedView, x: TypedView, *stored: TypedView
) -> None:
    values, trailing = script.precise(x), x.info.rank - 1 - layer.axis
    scale, offset, mean, variance = (
        script.load(script.keep(script.real(each).cast(values.dtype)).insert_axes(1, trailing))
        for each in stored
    )
    gain = script.load(script.keep(scale / fn.sqrt(variance + layer.epsilon)))
    script.store_real(y, (values - mean) * gain + offset, layer.rounding)


def normalize(
    script: Script, layer: Normalize, y: TypedView, x: TypedView, *stored: TypedView
) -> None:
    values = script.precise(x)
    if layer.center:
        values = script.less_mean(layer.axes, values)
    values /= fn.sqrt(script.total("mean", layer.axes, values * values) + layer.epsilon)
    for position, each in enumerate(stored):
        parameter = script.real(each).cast(values.dtype)
        values = values + parameter if position else values * parameter
    script.store_real(y, values, layer.rounding)


def l2_normalize(script: Script, layer: L2Normalize, y: TypedView, x: TypedView) -> None:
    if (codes := quantized.l2_normalize(script, layer, y.info, x)) is not None:
        script.store(y.view, codes)
        return
    values = script.precise(x)
    energy = fn.clip(script.total("sum", layer.axes, values * values), low=layer.epsilon)
    script.store_real(y, values / fn.sqrt(energy), layer.rounding)


def local_response_norm(
    script: Script, layer: LocalResponseNorm, y: TypedView, x: TypedView
) -> None:
    values, shape = script.precise(x), x.info.shape
    margins = [layer.margins(n) if axis in layer.axes else (0, 0) for axis, n in enumerate(shape)]
    energy = script.load(padded(script, values * values, shape, margins, 0))
    for axis in layer.axes:
        taps = sum(margins[axis]) + 1
        energy = combined_along(script, "sum", script.keep(energy), axis, shape[axis], taps, 1, 1)
    base = energy * layer.alpha + layer.bias
    script.store_real(y, values * fn.power(base, base.like(-layer.beta)), layer.rounding)
