"""The normalizations of quantized tensors. Those of floats are decomposed, and fused, instead."""

from graphir.kernel import functions as fn
from graphir.kernel.descriptions.sliding import padded, windows
from graphir.kernel.quantized import reduction as quantized
from graphir.kernel.script import Script, Tensor
from graphir.layers import BatchNorm, L2Normalize, LocalResponseNorm, Normalize


def batch_norm(script: Script, layer: BatchNorm, y: Tensor, x: Tensor, *stored: Tensor) -> None:
    values, trailing = script.precise(x), x.info.rank - 1 - layer.axis
    scale, offset, mean, variance = (
        script.load(script.keep(script.real(each).cast(values.dtype)).insert_axes(1, trailing))
        for each in stored
    )
    gain = script.load(script.keep(scale / fn.sqrt(variance + layer.epsilon)))
    script.store_real(y, (values - mean) * gain + offset, layer.rounding)


def normalize(script: Script, layer: Normalize, y: Tensor, x: Tensor, *stored: Tensor) -> None:
    values = script.precise(x)
    if layer.center:
        values = script.less_mean(layer.axes, values)
    values /= fn.sqrt(script.total("mean", layer.axes, values * values) + layer.epsilon)
    for position, each in enumerate(stored):
        parameter = script.real(each).cast(values.dtype)
        values = values + parameter if position else values * parameter
    script.store_real(y, values, layer.rounding)


def l2_normalize(script: Script, layer: L2Normalize, y: Tensor, x: Tensor) -> None:
    if (codes := quantized.l2_normalize(script, layer, y.info, x)) is not None:
        script.store(y.view, codes)
        return
    values = script.precise(x)
    energy = fn.clip(script.total("sum", layer.axes, values * values), low=layer.epsilon)
    script.store_real(y, values / fn.sqrt(energy), layer.rounding)


def local_response_norm(script: Script, layer: LocalResponseNorm, y: Tensor, x: Tensor) -> None:
    values, shape, rank = script.precise(x), x.info.shape, x.info.rank
    margins = [layer.margins(n) if axis in layer.axes else (0, 0) for axis, n in enumerate(shape)]
    squares = padded(script, values * values, shape, margins, 0)
    sizes, ones = [sum(pair) + 1 for pair in margins], [1] * rank
    terms = script.load(windows(squares, shape, sizes, ones, ones))
    energy = script.reduce("sum", range(rank), terms)
    energy = energy.with_layout(shape, energy.strides[rank:])
    base = script.load(energy) * layer.alpha + layer.bias
    script.store_real(y, values * fn.power(base, base.like(-layer.beta)), layer.rounding)
