"""Rules that drop layers which change nothing."""

import math
from typing import Any

from graphir.graph import Node, Value
from graphir.layers import (
    Binary,
    BroadcastTo,
    Cast,
    Clip,
    Concat,
    DepthToSpace,
    Dequantize,
    Pad,
    Pool,
    Quantize,
    Reduce,
    Reshape,
    Resize,
    Slice,
    SpaceToDepth,
    Tile,
    Transpose,
)
from graphir.passes.matching import either_order, is_wide_float, scalar
from graphir.passes.orders import identity
from graphir.rewriting.pattern import Pattern
from graphir.rewriting.rules import Rewriter, rule


def _first_input_if(node: Node[Any], condition: bool = True) -> Value | None:
    """The first input, if the condition holds and the output has its shape and type."""
    x = node.inputs[0]
    return x if condition and x.info == node.output.info else None


@rule
def drop_same_size(
    node: Node[Reshape | Pad | Tile | BroadcastTo | Cast | SpaceToDepth | DepthToSpace],
    edit: Rewriter,
) -> Value | None:
    """These layers change a tensor only by changing its shape or type."""
    return _first_input_if(node)


@rule
def drop_transpose(node: Node[Transpose], edit: Rewriter) -> Value | None:
    return _first_input_if(node, node.layer.perm == identity(len(node.layer.perm)))


@rule
def drop_slice(node: Node[Slice], edit: Rewriter) -> Value | None:
    return _first_input_if(
        node, not any(node.layer.starts) and min(node.layer.steps, default=1) > 0
    )


@rule
def drop_concat(node: Node[Concat], edit: Rewriter) -> Value | None:
    return _first_input_if(node, len(node.inputs) == 1)


@rule
def drop_resize(node: Node[Resize], edit: Rewriter) -> Value | None:
    return _first_input_if(node, not node.layer.resampled_axes(node.inputs[0].shape))


@rule
def drop_pool(node: Node[Pool], edit: Rewriter) -> Value | None:
    layer = node.layer
    single = {*layer.window, *layer.strides} == {1} and not any(map(any, layer.padding))
    return _first_input_if(node, single and layer.function != "l2")


@rule
def drop_reduce(node: Node[Reduce], edit: Rewriter) -> Value | None:
    """Reducing axes of size 1 is at most a reshape."""
    (x,) = node.inputs
    if x.info.quantization is None and all(x.shape[axis] == 1 for axis in node.layer.axes):
        return x.reshape(node.output.shape)
    return None


@rule
def drop_clip(node: Node[Clip], edit: Rewriter) -> Value | None:
    return _first_input_if(node, (node.layer.low, node.layer.high) == (-math.inf, math.inf))


# Adding +0.0 to a float is no identity: it turns -0.0 into +0.0.
_NEUTRAL = {"mul": 1.0, "div": 1.0, "pow": 1.0, "sub": 0.0, "add": -0.0}


@rule
def drop_neutral_operand(node: Node[Binary], edit: Rewriter) -> Value | None:
    """x * 1, x / 1, x ** 1, x - 0 and, for integers, x + 0."""
    function = node.layer.function
    if function not in _NEUTRAL:
        return None
    for x, other in either_order(node)[: 2 if function in ("add", "mul") else 1]:
        if (number := scalar(other)) is not None and x.info == node.output.info:
            neutral = _NEUTRAL[function]
            same_sign = math.copysign(1, number) == math.copysign(1, neutral)
            if number == neutral and (same_sign or x.info.dtype.is_integer):
                return x
    return None


@rule(Pattern(Quantize, Pattern(Dequantize, "codes")), shared=True)
def drop_round_trip(node: Node[Quantize], codes: Value) -> Value | None:
    """Codes of up to 16 bits survive being dequantized and quantized again."""
    if not is_wide_float(node.inputs[0]):
        return None
    return codes if codes.info == node.output.info and codes.info.dtype.itemsize <= 2 else None


RULES = (
    drop_same_size,
    drop_transpose,
    drop_slice,
    drop_concat,
    drop_resize,
    drop_pool,
    drop_reduce,
    drop_clip,
    drop_neutral_operand,
    drop_round_trip,
)
