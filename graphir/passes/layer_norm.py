"""Recognises layer, instance and RMS norm, which exporters spell out in small layers."""

import math

from graphir.graph import Node, Value
from graphir.layers import Binary, Normalize, Reduce
from graphir.passes.matching import applied, either_order, is_wide_float, scalar, with_scalar
from graphir.passes.polynomials import expand, term, variables
from graphir.rewriting.rules import Rewriter, rule
from graphir.tensor import Shape


@rule
def recognise_norm(node: Node[Binary], edit: Rewriter) -> Value | None:
    """d / sqrt(mean(d * d) + epsilon), where d may be x - mean(x)."""
    if not node.output.info.dtype.is_float:
        return None
    if node.layer.function == "div":
        candidates = [(node.inputs[0], _under_root(node.inputs[1]))]
    elif node.layer.function == "mul":
        candidates = [(d, _under_inverse_root(factor)) for d, factor in either_order(node)]
    else:
        return None
    for d, radicand in candidates:
        if radicand is None or (spread := _spread(radicand)) is None:
            continue
        squares, axes, epsilon = spread
        if difference := applied(d, "sub"):
            x, mean = difference.inputs
            if _is_centred(x, mean, squares, axes):
                return edit.add(Normalize(axes=axes, epsilon=epsilon), x)
        if _squared(squares) is d:
            return edit.add(Normalize(axes=axes, epsilon=epsilon, center=False), d)
    return None


@rule
def recognise_factored_norm(node: Node[Binary], edit: Rewriter) -> Value | None:
    """x * gain + (offset - mean(x) * gain), as TensorFlow writes it."""
    if node.layer.function != "add" or not is_wide_float(node.output):
        return None
    for scaled, shift in either_order(node):
        if (product := applied(scaled, "mul")) is None:
            continue
        for x, gain in either_order(product):
            if (y := _factored_norm(x, gain, shift, edit)) is not None:
                return y if y.shape == node.output.shape else None
    return None


def _factored_norm(x: Value, gain: Value, shift: Value, edit: Rewriter) -> Value | None:
    choices = either_order(gain.node) if applied(gain, "mul") else [(gain, None)]
    for inverse_root, scale in choices:
        radicand = _under_inverse_root(inverse_root)
        if radicand is None or (spread := _spread(radicand)) is None:
            continue
        squares, axes, epsilon = spread
        terms = expand(shift)
        mean = next((m for m in variables(terms) if _is_centred(x, m, squares, axes)), None)
        if mean is None or terms.pop(term(mean, gain), None) != -1:
            continue
        y = edit.add(Normalize(axes=axes, epsilon=epsilon), x)
        y = y if scale is None else y * scale
        match list(terms.items()):
            case []:
                return y
            case [((), number)]:
                return y + number
            case [((offset,), 1)]:
                return y + offset
    return None


@rule
def fold_into_norm(node: Node[Binary], edit: Rewriter) -> Value | None:
    """A constant factor after a Normalize is its scale, and a constant term then its offset."""
    wanted_inputs = {"mul": 1, "add": 2}.get(node.layer.function)
    if wanted_inputs is None or not node.output.info.dtype.is_float:
        return None
    for y, parameter in either_order(node):
        norm = y.made_by(Normalize)
        if norm is None or len(norm.inputs) != wanted_inputs or y.sole_user is None:
            continue
        if parameter.constant is not None and y.shape == node.output.shape:
            return edit.add(norm.layer, *norm.inputs, parameter)
    return None


def _under_root(x: Value) -> Value | None:
    is_root = applied(x, "sqrt") or (applied(x, "pow") and scalar(x.node.inputs[1]) == 0.5)
    return _operand(x, 0) if is_root else None


def _under_inverse_root(x: Value) -> Value | None:
    if applied(x, "rsqrt") or (applied(x, "pow") and scalar(x.node.inputs[1]) == -0.5):
        return _operand(x, 0)
    if applied(x, "reciprocal") or (applied(x, "div") and scalar(x.node.inputs[0]) == 1):
        return (root := _operand(x, -1)) and _under_root(root)
    return None


def _squared(x: Value) -> Value | None:
    """What x is the square of."""
    inputs = x.node.inputs
    is_square = (
        applied(x, "square")
        or (applied(x, "mul") and inputs[0] is inputs[1])
        or (applied(x, "pow") and scalar(inputs[1]) == 2)
    )
    return _operand(x, 0) if is_square else None


def _operand(x: Value, slot: int) -> Value | None:
    """An input of the node that makes x, unless a scalar of higher rank has changed its shape."""
    operand = x.node.inputs[slot]
    return operand if operand.shape == x.shape else None


def _spread(radicand: Value) -> tuple[Value, Shape, float] | None:
    """(squares, axes, epsilon), if the radicand is mean(squares) + epsilon."""
    variance, epsilon = with_scalar(radicand, "add") or (radicand, 0.0)
    mean = _mean(variance)
    if mean is None or not 0 <= epsilon < math.inf:
        return None
    return mean.inputs[0], tuple(sorted(mean.layer.axes)), epsilon


def _mean(x: Value) -> Node[Reduce] | None:
    node = x.made_by(Reduce)
    return node if node and node.layer.function == "mean" and node.layer.keep_dims else None


def _is_centred(x: Value, mean: Value, squares: Value, axes: Shape) -> bool:
    """Whether `mean` is that of x along `axes`, and `squares` is (x - mean) ** 2."""
    node = _mean(mean)
    if node is None or node.inputs != (x,) or tuple(sorted(node.layer.axes)) != axes:
        return False
    d = _squared(squares)
    difference = applied(d, "sub") if d else applied(squares, "squared_difference")
    return difference is not None and set(difference.inputs) == {x, mean}


RULES = (recognise_norm, recognise_factored_norm, fold_into_norm)
