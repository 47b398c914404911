"""Resampling: ONNX's operator where it means the same, and else the layer's own taps."""

import functools
import operator

import attrs
import numpy as np

from graphir.errors import UnsupportedError
from graphir.frontends.onnx_writing.writer import Laid, Writer, Written, writes
from graphir.graph import Node, Value
from graphir.layers import Gather, Resize, Select
from graphir.passes.orders import identity, permute
from graphir.sizes import is_open
from graphir.tensor import Shape

_NEAREST = {"half_down": "round_prefer_floor", "half_up": "round_prefer_ceil"}


@writes
def resize(node: Node[Resize], out: Writer) -> Written:
    layer, (x,) = node.layer, node.inputs
    if not (axes := layer.resampled_axes(x.shape)):
        return x
    is_fixed = not is_open(*(shape[axis] for shape in (x.shape, layer.shape) for axis in axes))
    scales = _scales(layer, x.shape)
    is_foreign = layer.coordinates.startswith("tf_half_pixel")
    others = [axis for axis in identity(x.info.rank) if axis not in axes]
    order = (0, 3, 1, 2) if x.info.rank == 4 and set(axes) <= {1, 2} else (*others, *axes)
    is_usual = _is_usual(layer, x, axes) and (layer.method != "cubic" or out.order(x) == order)
    if is_fixed and (is_foreign or not is_usual or not _picks_alike(layer, x, scales)):
        return _by_taps(layer, x, axes)
    if is_foreign:
        raise UnsupportedError(f"ONNX has no {layer.coordinates!r}; settle the image's size")
    roi = (
        out.constant(np.transpose(permute(layer.roi, order)).ravel(), np.float32)
        if layer.roi
        else ""
    )
    if scales is None:
        target = ["", out.ints(permute(layer.shape, order))]
    else:
        target = [out.constant(permute(scales, order), np.float32)]
    y = out.op(
        "Resize",
        *(out.name(x, order), roi, *target),
        mode=layer.method,
        coordinate_transformation_mode=layer.coordinates,
        nearest_mode=_NEAREST.get(layer.nearest, layer.nearest),
        cubic_coeff_a=float(layer.cubic_coefficient),
        exclude_outside=int(layer.exclude_outside and layer.method != "nearest"),
        extrapolation_value=float(layer.extrapolation),
        antialias=int(layer.antialias and layer.method != "nearest"),
    )
    return Laid(y, order)


def _scales(layer: Resize, shape: Shape) -> tuple[float, ...] | None:
    """The layer's own, if ONNX would get the layer's shape from them."""
    if layer.scales is None or 0 in layer.scales or layer.roi:
        return None
    axes = zip(shape, layer.scales, layer.shape, strict=True)
    fit = (is_open(old) or int(np.float32(scale) * old) == new for old, scale, new in axes)
    return layer.scales if all(fit) else None


def _is_usual(layer: Resize, x: Value, axes: list[int]) -> bool:
    """Runtimes blend only images, and without a filter volumes."""
    rank, is_linear = len(layer.shape), layer.method == "linear"
    if layer.method == "nearest":
        return x.info.dtype.itemsize <= 4
    if layer.exclude_outside and is_linear and not layer.antialias:
        return False
    return (len(axes) <= 2 and rank in (2, 4)) or (is_linear and len(axes) <= 3 and rank in (3, 5))


def _picks_alike(layer: Resize, x: Value, scales: tuple[float, ...] | None) -> bool:
    """ONNX divides where TFLite multiplies, which can move a tie to the other pixel."""
    if scales is not None:
        return True
    theirs = attrs.evolve(layer, scales=(0.0,) * x.info.rank)
    for axis in layer.resampled_axes(x.shape):
        taps = (each.taps(axis, x.shape[axis]) for each in (layer, theirs))
        own, other = ((indices * weights).sum(1) for indices, weights in taps)
        if not np.allclose(own, other, atol=1e-3):
            return False
    return True


def _by_taps(layer: Resize, x: Value, axes: list[int]) -> Value:
    graph, y, outside = x.graph, x, []
    for axis in axes:
        indices, weights = layer.taps(axis, x.shape[axis])
        shape = (-1, *[1] * (x.info.rank - 1 - axis))
        picked = [graph.add(Gather(axis=axis), y, graph.constant(each)) for each in indices.T]
        terms = (part * share.reshape(shape) for part, share in zip(picked, weights.T, strict=True))
        y = picked[0] if layer.method == "nearest" else functools.reduce(operator.add, terms)
        outside.append(np.reshape(~weights.any(1), shape))
    for mask in filter(np.any, outside):
        y = graph.add(
            Select(), graph.constant(mask), *graph.operands(layer.extrapolation, y, like=y)
        )
    return y
