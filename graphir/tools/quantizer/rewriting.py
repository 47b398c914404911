"""The pass that puts quantized twins in place of layers, and keeps codes flowing between them."""

from __future__ import annotations

from collections.abc import Collection

import attrs

from graphir.graph import Graph, Node, Value
from graphir.layers import (
    Binary,
    Concat,
    Dequantize,
    Pool,
    Quantize,
    Reshape,
    Slice,
    Transpose,
)
from graphir.layers.composing import cast
from graphir.passes.matching import applied, is_per_channel, is_read_once
from graphir.rewriting.rules import Rewriter, apply_rules, rule, substitute
from graphir.tools.quantizer.progress import Progress
from graphir.tools.quantizer.schemes import Calibrated, Scheme
from graphir.tools.quantizer.weighted import sharers_of


def replace_layers(
    graph: Graph, names: Collection[str], scheme: Scheme, progress: Progress
) -> None:
    nodes = [node for node in graph if node.name in names]
    for node in progress.through("Quantizing layers", nodes):
        x = node.inputs[0]
        with graph.scope(node.name, node.origins) as added:
            if isinstance(scheme, Calibrated) and node.name in scheme.calibrations:
                sharers = sharers_of(x, names)
                graph.replace(x, cast(scheme.rounded_input(node), x.info.dtype), sharers)
            twins = scheme(node)
        substitute(node, twins, added)
    apply_rules(graph, [quantize_earlier, put_skip_first])


@rule
def quantize_earlier(node: Node[Quantize], edit: Rewriter) -> Value | None:
    """A layer that only picks among values can pick among codes, which are a quarter the size."""
    (x,), y = node.inputs, node.output
    inner, layer = x.node, x.node.layer
    if is_per_channel(y) or x.info.dtype != "float32":
        return None
    if isinstance(layer, Dequantize):
        return inner.inputs[0] if inner.inputs[0].info == y.info else None
    if isinstance(layer, Concat) or (isinstance(layer, Pool) and layer.function == "max"):
        layer = attrs.evolve(layer, rounding=node.layer.rounding)
    elif not isinstance(layer, Reshape | Slice | Transpose):
        return None
    if not all(map(is_read_once, (x, *inner.inputs))):
        return None
    return edit.add(layer, *(edit.add(node.layer, part) for part in inner.inputs))


@rule
def put_skip_first(node: Node[Binary], edit: Rewriter) -> Value | None:
    """Fusion starts from a sum's first term. A skip that is second would be stored as floats."""

    def is_skip(term: Value) -> bool:
        source = term.node.inputs[0] if applied(term, "mul") else term
        return source.made_by(Dequantize) is not None and source.node.inputs[0].constant is None

    x, y = node.inputs
    return y + x if node.layer.function == "add" and is_skip(y) and not is_skip(x) else None
