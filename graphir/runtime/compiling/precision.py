"""Moves float32 layers to float16 where a backend gains by it, and where the numbers will fit.

A stretch of half precision begins at a product and lasts as long as it safely can, so that
conversions stand only at its edges. Inside one layer, backends still sum in float32.
"""

import math
from collections.abc import Sequence

import numpy as np

from graphir import layers
from graphir.backends import Backend
from graphir.graph import Graph, Node, Value
from graphir.layers import Layer
from graphir.layers.elementwise import BinaryFunction, UnaryFunction
from graphir.layers.reduction import ReduceFunction
from graphir.passes.assignment import in_order_of_preference, why_not_even_in_parts
from graphir.passes.constants import without_repeats
from graphir.tensor import Array, DType

_HALF = np.finfo(np.float16)
# Weights that magnify this much take inputs of a few hundred past float16's 65,504.
_LARGEST_GAIN = 128
_LONGEST_BRANCH = 16

_PRODUCTS = (layers.Conv, layers.TransposeConv, layers.FullyConnected, layers.MatMul)
_STARTERS = (*_PRODUCTS, layers.Attention)
_NORMALISERS = (layers.Softmax, layers.Normalize, layers.L2Normalize, layers.LocalResponseNorm)
_LOCAL = (layers.Movement, layers.Concat, layers.Unary, layers.Binary, layers.Clip, layers.Select)
_FOLLOWERS = (*_LOCAL, *_NORMALISERS, layers.Pool, layers.Resize, layers.Reduce, layers.BatchNorm)


class _Kinds:
    """Layers by their class, or by their function, whose spelling mypy checks."""

    def __init__(
        self, *kinds: type[Layer] | UnaryFunction | BinaryFunction | ReduceFunction
    ) -> None:
        self._kinds = frozenset(kinds)

    def __contains__(self, layer: Layer) -> bool:
        if isinstance(layer, layers.Unary | layers.Binary | layers.Reduce):
            return layer.function in self._kinds
        return type(layer) in self._kinds


_GROWING = _Kinds(
    layers.CumSum, "sum", "prod", "exp", "sinh", "cosh", "reciprocal", "square", "pow",
    "squared_difference",
)  # fmt: skip
_SATURATING = _Kinds("sigmoid", "hard_sigmoid", "tanh", "erf", "atan", "sign")
_SHRINKING = _Kinds(layers.Attention, "sqrt", "rsqrt", "log", "sin", "cos", "div")
_NEEDING_DIGITS = _Kinds(
    layers.Softmax, "floor", "ceil", "round", "floor_div", "floor_mod", "trunc_mod", "sin", "cos",
    "tan",
)  # fmt: skip


def lower_precision(graph: Graph, backends: Sequence[Backend]) -> bool:
    """Returns whether any layer moved. Inputs, outputs and states keep their types."""
    if not any(backend.half_precision for backend in backends):
        return False
    nodes = list(graph)
    protected = _overflow_prone(nodes) | _sensitive(nodes)
    narrower = _Narrower(backends)
    moved = [narrower.narrow(node) for node in nodes if node not in protected]
    graph.prune()
    return any(moved)


def _overflow_prone(nodes: Sequence[Node[Layer]]) -> set[Node[Layer]]:
    """The layers that read or make numbers which may leave float16's range."""
    prone: set[Node[Layer]] = set()
    wide: set[Value] = set()
    for node in nodes:
        if isinstance(node.layer, layers.Boundary):
            continue
        if (
            not wide.isdisjoint(_narrowed_inputs(node))
            or _may_outgrow(node)
            or not _numbers_fit(node)
        ):
            prone.add(node)
            if not _bounds(node.layer):
                wide.update(y for y in node.outputs if y.info.dtype.is_float)
    return prone


def _sensitive(nodes: Sequence[Node[Layer]]) -> set[Node[Layer]]:
    """What leads from the last product to logits, angles or integers, which need every digit."""
    found: set[Node[Layer]] = set()
    for node in reversed(nodes):
        to_integers = isinstance(node.layer, layers.Cast) and node.layer.dtype.is_integer
        passes_on = node in found and isinstance(node.layer, _LOCAL) and not _saturates(node.layer)
        if node.layer in _NEEDING_DIGITS or to_integers or passes_on:
            found.update([node], (x.node for x in node.inputs))
    return found


def _may_outgrow(node: Node[Layer]) -> bool:
    layer = node.layer
    if isinstance(layer, layers.Binary) and layer.function == "mul":
        return node.inputs[0] is node.inputs[1]
    if not isinstance(layer, _PRODUCTS):
        return layer in _GROWING
    weights = node.inputs[1].constant
    if weights is None or weights.dtype != np.float32:
        return False
    # An infinity does no harm where the next layer cuts it down.
    if all(_saturates(user.layer) for user in node.output.users):
        return False
    axes = list(range(weights.ndim))
    channel = axes[-1] if isinstance(layer, layers.MatMul) else 0
    energies = np.einsum(weights, axes, weights, axes, [channel])
    return bool(energies.max(initial=0) > _LARGEST_GAIN**2)


def _numbers_fit(node: Node[Layer]) -> bool:
    layer = node.layer
    constants = [x.constant for x in _narrowed_inputs(node)]
    if isinstance(layer, layers.Clip):
        # A bound at the end of float32 only stands for none.
        bounds = np.array([layer.low, layer.high])
        constants += list(bounds[np.abs(bounds) < np.finfo(np.float32).max, None])
    if isinstance(layer, layers.Pad):
        constants.append(np.array(layer.value))
    peaks = [0.0 if data is None else _peak(data) for data in constants]
    # A tiny epsilon or gain would turn to 0, which a tiny bias may as well be.
    vital = peaks
    if isinstance(layer, _PRODUCTS):
        vital = [] if _is_residual_branch(node) else peaks[:2]
    too_small = any(0 < peak < float(_HALF.smallest_normal) for peak in vital)
    return max(peaks, default=0) <= float(_HALF.max) and not too_small


def _is_residual_branch(product: Node[Layer]) -> bool:
    """Whether its result is only added to a tensor that it was computed from.

    Beside that, what tiny weights give is lost in any case.
    """
    value = product.output
    while (user := value.sole_user) is not None and isinstance(user.layer, layers.Movement):
        value = user.outputs[0]
    if user is None or user.layer.kind != "add":
        return False
    trunk, branch = set(user.inputs) - {value}, product.inputs[0]
    for _ in range(_LONGEST_BRANCH):
        if branch in trunk or not branch.node.inputs:
            break
        branch = branch.node.inputs[0]
    return branch in trunk


def _peak(data: Array) -> float:
    """The largest finite magnitude."""
    data = without_repeats(data)
    peak = max(float(data.max(initial=0)), -float(data.min(initial=0)))
    return peak if math.isfinite(peak) else _peak(data[np.isfinite(data)])


def _saturates(layer: Layer) -> bool:
    if isinstance(layer, layers.Clip):
        return max(-layer.low, layer.high) <= float(_HALF.max)
    return layer in _SATURATING


def _bounds(layer: Layer) -> bool:
    """Whether the layer's results are of a usual size, even if its inputs are not."""
    return _saturates(layer) or isinstance(layer, _NORMALISERS) or layer in _SHRINKING


def _narrowed_inputs(node: Node[Layer]) -> list[Value]:
    """Attention takes a mask of any width, and so keeps one that holds huge numbers."""
    inputs = node.inputs[:3] if isinstance(node.layer, layers.Attention) else node.inputs
    return [x for x in inputs if _is_single(x)]


def _is_single(value: Value) -> bool:
    return value.info.dtype is DType.FLOAT32


class _Narrower:
    """Puts float16 twins in the place of nodes, which must come inputs first."""

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = backends
        self._halves: dict[Value, Value] = {}
        self._widened: set[Value] = set()

    def narrow(self, node: Node[Layer]) -> bool:
        follows = isinstance(node.layer, _FOLLOWERS) and not self._widened.isdisjoint(node.inputs)
        if not (follows or isinstance(node.layer, _STARTERS)) or not _is_single(node.output):
            return False
        graph = node.graph
        with graph.scope(node.name, node.origins) as added:
            narrowed = _narrowed_inputs(node)
            inputs = [self._half(x) if x in narrowed else x for x in node.inputs]
            twin = graph.add_node(node.layer, *inputs)
            widened = graph.add(layers.Cast(dtype=DType.FLOAT32), twin.output)
        for each in added:
            each.hint = node.hint
        casts = [each for each in added if isinstance(each.layer, layers.Cast)]
        if not self._is_wanted(node, twin) or not all(map(self._has_taker, casts)):
            return False
        twin.output.label = node.output.label
        graph.replace(node.output, widened)
        graph.discard([node])
        graph.rename(twin, node.name)
        self._halves[widened] = twin.output
        self._widened.add(widened)
        return True

    def _half(self, x: Value) -> Value:
        if x not in self._halves:
            if x.constant is None:
                self._halves[x] = x.graph.add(layers.Cast(dtype=DType.FLOAT16), x)
            else:
                data = without_repeats(x.constant).astype(np.float16)
                whole = data if data.shape == x.shape else np.broadcast_to(data, x.shape)
                self._halves[x] = x.graph.constant(whole)
        return self._halves[x]

    def _is_wanted(self, node: Node[Layer], twin: Node[Layer]) -> bool:
        """Whether the first backend to take the layer in either type takes it in float16."""
        for backend in in_order_of_preference(node, self._backends):
            if backend.half_precision and why_not_even_in_parts(twin, backend) is None:
                return True
            if why_not_even_in_parts(node, backend) is None:
                break
        return False

    def _has_taker(self, node: Node[Layer]) -> bool:
        return any(backend.why_not(node) is None for backend in self._backends)
