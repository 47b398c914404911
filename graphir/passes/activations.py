"""Recognises GELU and hard-swish, which exporters spell out in small layers."""

import math

from graphir.graph import Node, Value
from graphir.layers import Binary, Clip, Unary
from graphir.layers.elementwise import UnaryFunction
from graphir.passes.matching import applied, is_wide_float
from graphir.passes.polynomials import Polynomial, expand, matches, term, variables
from graphir.rewriting.rules import Rewriter, rule

_TANH_SLOPE = math.sqrt(2 / math.pi)
_TANH_CUBE = 0.044715


@rule
def recognise_activation(node: Node[Binary], edit: Rewriter) -> Value | None:
    """Each is x times a gate, which is a function of x."""
    y = node.output
    if not is_wide_float(y):
        return None
    outer = expand(y)
    if len(both := variables(outer)) != 2:
        return None
    for x, gate in both, both[::-1]:
        function = _gelu(outer, x, gate) or _hard_swish(outer, x, gate)
        if function is not None and x.shape == y.shape:
            return edit.add(Unary(function=function), x)
    return None


def _gelu(outer: Polynomial, x: Value, gate: Value) -> UnaryFunction | None:
    if not matches(outer, {(x,): 0.5, term(x, gate): 0.5}, x):
        return None
    if erf := applied(gate, "erf"):
        return "gelu" if matches(expand(*erf.inputs), {(x,): math.sqrt(0.5)}, x) else None
    if tanh := applied(gate, "tanh"):
        cubic: Polynomial = {(x,): _TANH_SLOPE, (x, x, x): _TANH_SLOPE * _TANH_CUBE}
        return "gelu_tanh" if matches(expand(*tanh.inputs), cubic, x) else None
    return None


def _hard_swish(outer: Polynomial, x: Value, gate: Value) -> UnaryFunction | None:
    layer = gate.node.layer
    if isinstance(layer, Clip) and layer.low == 0 < layer.high:
        top, ramp = layer.high, expand(*gate.node.inputs)
    elif isinstance(layer, Unary) and layer.function == "hard_sigmoid":
        top, ramp = 1.0, {gate.node.inputs: layer.alpha, (): layer.beta}
    else:
        return None
    is_gate = matches(ramp, {(x,): top / 6, (): top / 2}, x)
    return "hard_swish" if is_gate and matches(outer, {term(x, gate): 1 / top}, x) else None
