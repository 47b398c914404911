"""The pass that evens out the channels of products' inputs, and leaves the results as they are."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from graphir.graph import Graph, Node, Value
from graphir.layers import (
    Binary,
    Clip,
    Conv,
    FullyConnected,
    Layer,
    Normalize,
    Pool,
    Reduce,
    Reshape,
    TransposeConv,
)
from graphir.layers.composing import cast, widen
from graphir.passes.matching import applied, either_order, is_read_once
from graphir.passes.weights import fold_affine
from graphir.rewriting.rules import Rewriter, apply_rules, rule, substitute
from graphir.tensor import Array
from graphir.tools.quantizer.calibration import Calibration
from graphir.tools.quantizer.weighted import Weighted, products_in, sharers_of, weights_of


def equalize(graph: Graph, calibrations: Mapping[str, Calibration]) -> None:
    """Applies the gains, as early as they can be, and divides the weights by them."""
    products = {node.name: node for node in products_in(graph)}
    scaled: dict[Calibration, Value] = {}
    for name, calibration in calibrations.items():
        node, gains = products[name], calibration.gains
        if gains is None:
            continue
        if calibration not in scaled:
            scaled[calibration] = _scale_input(node, gains, calibrations)
        x, w = scaled[calibration], node.inputs[1]
        bias = [np.asarray(each.constant) for each in node.inputs[2:]]
        weights = weights_of(node)
        weights = (weights / gains.reshape(len(weights), 1, 1, -1)).reshape(w.shape)
        with graph.scope(node.name, node.origins) as added:
            y = graph.add(node.layer, x, *graph.operands(weights, *bias, like=x))
            y = cast(y, node.output.info.dtype)
        substitute(node, [y], added)
    apply_rules(graph, [scale_earlier, fold_affine])


def _scale_input(node: Weighted, gains: Array, calibrations: Mapping[str, Calibration]) -> Value:
    x = node.inputs[0]
    sharers = sharers_of(x, calibrations)
    with x.graph.scope(node.name, node.origins):
        scaled = widen(x) * gains
        if sharers:
            x.graph.replace(x, cast(scaled * (1 / gains), x.info.dtype), sharers)
    return scaled


@rule
def scale_earlier(node: Node[Binary], edit: Rewriter) -> Value | None:
    """Moves positive factors for each channel towards weights that can take them in."""
    if (match := _by_channel(node.output)) is None or not is_read_once(match[0]):
        return None
    (x, factors), inner = match, match[0].node
    layer = inner.layer
    if (earlier := _by_channel(x)) is not None:
        return earlier[0] * (earlier[1] * factors)
    if _commutes(inner):
        return edit.add(layer, inner.inputs[0] * factors)
    if isinstance(layer, Normalize) and len(inner.inputs) > 1:
        known = [each.constant for each in inner.inputs[1:] if each.constant is not None]
        if len(known) == len(inner.inputs) - 1:
            return edit.add(layer, inner.inputs[0], *(edit.constant(c * factors) for c in known))
    if applied(x, "add") and all(_absorbs(term, x) for term in inner.inputs):
        return inner.inputs[0] * factors + inner.inputs[1] * factors
    return None


def _by_channel(y: Value) -> tuple[Value, Array] | None:
    """(x, factors), if y is float32 x times a positive constant for each channel."""
    if (node := applied(y, "mul")) is not None and y.info.dtype == "float32":
        for x, other in either_order(node):
            factors = other.constant
            is_fit = x.shape == y.shape and other.shape == y.shape[-1:]
            if factors is not None and is_fit and (factors > 0).all():
                return x, factors
    return None


def _commutes(node: Node[Layer]) -> bool:
    layer, x = node.layer, node.inputs[0].info if node.inputs else None
    if x is None or x.shape[-1:] != node.outputs[0].shape[-1:]:
        return False
    if isinstance(layer, Reduce):
        return layer.function != "prod" and x.rank - 1 not in layer.axes
    return layer == Clip(low=0, high=math.inf) or isinstance(layer, Pool | Reshape)


def _absorbs(term: Value, total: Value) -> bool:
    is_product = isinstance(term.node.layer, Conv | TransposeConv | FullyConnected)
    is_own = is_read_once(term) and term.shape == total.shape
    return is_own and (is_product or _by_channel(term) is not None)
