"""Rules that fold a Pad into the windowed layer that reads it."""

import math

import attrs

from graphir.errors import UnsupportedError
from graphir.graph import Node, Value
from graphir.layers import Clip, Conv, Pad, Pool
from graphir.layers.spatial import Padding
from graphir.rewriting.rules import Rewriter, rule


@rule
def fold_pad_into_conv(node: Node[Conv], edit: Rewriter) -> Value | None:
    pad = _spatial_pad(node.inputs[0])
    if pad is None or pad.layer.value != 0:
        return None
    layer = attrs.evolve(node.layer, padding=_total(pad.layer, node.layer.padding))
    return _within_limits(edit, layer, *pad.inputs, *node.inputs[1:])


@rule
def fold_pad_into_pool(node: Node[Pool], edit: Rewriter) -> Value | None:
    """A pool's own padding supplies no value, so this is exact in few cases."""
    pool, pad = node.layer, _spatial_pad(node.inputs[0])
    if pad is None or pool.ceil or set(pool.dilations) != {1}:
        return None
    (x,) = pad.inputs
    padding = _total(pad.layer, pool.padding)
    if any(max(pair) >= size for pair, size in zip(padding, pool.window, strict=True)):
        return None  # Some window would hold no element at all.
    if pool.function == "max":
        exact = _never_wins(pad.layer.value, x)
    else:
        all_count = pool.count_padding or not any(map(any, pool.padding))
        exact = pad.layer.value == 0 and all_count and x.info.quantization is None
        pool = attrs.evolve(pool, count_padding=True)
    return _within_limits(edit, attrs.evolve(pool, padding=padding), x) if exact else None


def _within_limits(edit: Rewriter, layer: Conv | Pool, *inputs: Value) -> Value | None:
    """A Pad may add more than a window's own padding may."""
    try:
        return edit.add(layer, *inputs)
    except UnsupportedError:
        return None


def _spatial_pad(x: Value) -> Node[Pad] | None:
    """The Pad that makes x, if it puts a constant around an image."""
    pad = x.made_by(Pad)
    if pad is None or pad.layer.mode != "constant" or not pad.inputs[0].info.size:
        return None
    return None if any((*pad.layer.padding[0], *pad.layer.padding[-1])) else pad


def _total(pad: Pad, padding: Padding) -> Padding:
    pairs = zip(pad.padding[1:-1], padding, strict=True)
    return tuple((outer[0] + inner[0], outer[1] + inner[1]) for outer, inner in pairs)


def _never_wins(value: float, x: Value) -> bool:
    """Whether no element of x can be less than `value`."""
    if value == -math.inf:
        return x.info.dtype.is_float
    clip = x.made_by(Clip)
    return clip is not None and value <= 0 <= clip.layer.low


RULES = (fold_pad_into_conv, fold_pad_into_pool)
