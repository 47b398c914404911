"""Finds the LSTM, GRU or plain RNN that a loop spells out, as Keras' converted layers do."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple, cast

import attrs

from graphir import layers
from graphir.frontends.shapes import counted, sliced
from graphir.graph import Graph, Value
from graphir.graph.bodies import Argument, Step, add_loop
from graphir.layers import Activation, composing
from graphir.layers.recurrent import FloatRecurrent
from graphir.layers.recurrent_activation import ActivationFunction
from graphir.layers.sizing import Sizing
from graphir.sizes import is_open
from graphir.tensor import DType, TensorInfo

_ACTIVATIONS = ("sigmoid", "tanh", "softplus", "leaky_relu", "elu", "hard_sigmoid")


def counted_loop(
    graph: Graph,
    step: Callable[[Value, Sequence[Value]], Step],
    starts: Sequence[Value],
    count: int,
) -> Sequence[Value]:
    """As `add_loop`, for `count` steps that never stop early."""
    if any(x.info.rank == 2 and x.info.dtype.is_float for x in starts):
        known = len(graph.conditions)
        if (results := _Steps(graph, step, starts, count).as_layer()) is not None:
            return results
        del graph.conditions[known:]
    return add_loop(graph, step, starts, count)


class _Sum(NamedTuple):
    """Some tensors [B, n], each times its weights [U, n], plus a bias [U]."""

    weights: dict[Value, Value]
    bias: Value


class _Cell(NamedTuple):
    layer: FloatRecurrent
    weights: dict[str, Value]
    x: Value
    """The step's row of the input."""


class _Steps:
    """The layers of one step, which are added to the graph only to be looked at."""

    def __init__(
        self,
        graph: Graph,
        step: Callable[[Value, Sequence[Value]], Step],
        starts: Sequence[Value],
        count: int,
    ) -> None:
        self._graph, self._count, mark = graph, count, len(graph)
        self._number = graph.add(Argument(info=TensorInfo((), DType.INT64)))
        self._starts = {graph.add(Argument(info=x.info)): x for x in starts}
        made = step(self._number, list(self._starts))
        self._nexts = dict(zip(self._starts, made.carried, strict=False))
        self._collected = made.collected
        self._varying = {x.node for x in (self._number, *self._starts)}
        for node in islice(graph.dag, mark, None):
            if isinstance(node.layer, layers.Seed) or any(
                x.node in self._varying for x in node.inputs
            ):
                self._varying.add(node)

    def as_layer(self) -> list[Value] | None:
        is_steady = [y.info for y in self._nexts.values()] == [x.info for x in self._starts]
        if not is_steady or any(isinstance(node.layer, Sizing) for node in self._varying):
            return None
        states = [x for x in self._starts if x.info.rank == 2 and x.info.dtype.is_float]
        for h in states:
            mask, new = self._unmasked(h)
            cells: list[tuple[Sequence[Value], _Cell | None]] = [
                ((h,), self._gru(new, h) or self._rnn(new, h))
            ]
            for c in states:
                if c is not h and self._unmasked(c)[0] is mask:
                    cells.append(((h, c), self._lstm(new, h, c)))
            for own, cell in cells:
                if cell and (results := self._results(cell, own, new, mask)):
                    return results
        return None

    def _unmasked(self, state: Value) -> tuple[Value | None, Value]:
        """The row of a mask, if one keeps the state as it is, and what the state else becomes."""
        select = self._nexts[state].made_by(layers.Select)
        if select and select.inputs[2] is state and select.inputs[0].shape == (state.shape[0], 1):
            return select.inputs[0], select.inputs[1]
        return None, self._nexts[state]

    def _rnn(self, new: Value, h: Value) -> _Cell | None:
        activation, total = _activated(new)
        return self._cell(layers.Rnn(activation=activation), [self._sum(total)], h)

    def _lstm(self, new: Value, h: Value, c: Value) -> _Cell | None:
        _, new_c = self._unmasked(c)
        for output, squashed in _operands(new, "mul"):
            cell_activation, cell = _activated(squashed)
            for kept, added in _operands(new_c, "add") if cell is new_c else ():
                forget = _factor_beside(c, kept)
                for entry, candidate in _operands(added, "mul") if forget else ():
                    assert forget is not None
                    functions, totals = zip(
                        *map(_activated, (entry, forget, candidate, output)), strict=True
                    )
                    if functions[0] == functions[1] == functions[3]:
                        layer = layers.Lstm(
                            gate_activation=functions[0],
                            activation=functions[2],
                            cell_activation=cell_activation,
                        )
                        return self._cell(layer, list(map(self._sum, totals)), h)
        return None

    def _gru(self, new: Value, h: Value) -> _Cell | None:
        for kept, added in _operands(new, "add"):
            update = _factor_beside(h, kept)
            for rest, candidate in _operands(added, "mul"):
                if update and _is_one_minus(rest, update):
                    activation, total = _activated(candidate)
                    for own, past in _operands(total, "add"):
                        if cell := self._gru_of(update, activation, self._sum(own), past, h):
                            return cell
        return None

    def _gru_of(
        self, update: Value, activation: Activation, own: _Sum | None, past: Value, h: Value
    ) -> _Cell | None:
        """`own` is the candidate's share of the input, and `past` its share of h."""
        if own is None or h in own.weights:
            return None
        reset, recurrent, after = None, self._sum(past), False
        if recurrent and len(recurrent.weights) == 1:
            ((product, weights),) = recurrent.weights.items()
            reset = _factor_beside(h, product)
            own = _Sum(own.weights | {h: weights}, own.bias + recurrent.bias)
        for gate, total in _operands(past, "mul"):
            if (found := self._sum(total)) and list(found.weights) == [h]:
                reset, recurrent, after = gate, found, True
                own = _Sum(own.weights | found.weights, own.bias)
        if reset is None or recurrent is None:
            return None
        (function, z), (other, r) = _activated(update), _activated(reset)
        layer = layers.Gru(gate_activation=function, activation=activation, reset_after=after)
        cell = (
            self._cell(layer, [self._sum(z), self._sum(r), own], h) if function == other else None
        )
        if cell and after:
            padding = ((2 * h.shape[1], 0),)
            cell.weights["recurrent_bias"] = self._graph.add(
                layers.Pad(padding=padding), recurrent.bias
            )
        return cell

    def _cell(self, layer: FloatRecurrent, gates: Sequence[_Sum | None], h: Value) -> _Cell | None:
        sums = [gate for gate in gates if gate and gate.bias.shape == h.shape[1:]]
        if len(sums) < len(gates) or len({frozenset(each.weights) for each in sums}) > 1:
            return None
        others = sums[0].weights.keys() - {h}
        if (
            len(others) != 1
            or h not in sums[0].weights
            or (x := others.pop()).shape[0] != h.shape[0]
        ):
            return None
        parts = {
            name: [each.weights[source] for each in sums] for name, source in (("w", x), ("r", h))
        }
        parts["bias"] = [each.bias for each in sums]
        return _Cell(layer, {name: _stacked(each) for name, each in parts.items()}, x)

    def _sum(self, y: Value, depth: int = 8) -> _Sum | None:
        layer, inputs = y.node.layer, y.node.inputs
        if (
            y.info.rank != 2
            or not y.info.dtype.is_float
            or is_open(units := y.shape[1])
            or not depth
        ):
            return None
        if isinstance(layer, layers.FullyConnected) and not any(map(self._varies, inputs[1:])):
            x, weights, *bias = inputs
            return _Sum({x: weights}, bias[0] if bias else self._spread(0, y))
        if (
            isinstance(layer, layers.Slice)
            and layer.steps == (1, 1)
            and y.shape[0] == inputs[0].shape[0]
        ):
            whole, rows = (
                self._sum(inputs[0], depth - 1),
                slice(layer.starts[1], layer.starts[1] + units),
            )
            return whole and _Sum({x: w[rows] for x, w in whole.weights.items()}, whole.bias[rows])
        for a, b in _operands(y, "add"):
            if (
                a.shape != y.shape
                or not self._varies(a)
                or (first := self._sum(a, depth - 1)) is None
            ):
                continue
            if not self._varies(b):
                is_row = b.shape in ((), (units,), (1, units))
                return _Sum(first.weights, first.bias + b.reshape(b.shape[-1:])) if is_row else None
            second = self._sum(b, depth - 1) if b.shape == y.shape else None
            if second is None or first.weights.keys() & second.weights.keys():
                return None
            return _Sum(first.weights | second.weights, first.bias + second.bias)
        return None

    def _spread(self, number: float, like: Value) -> Value:
        (scalar,) = self._graph.operands(number, like=like)
        return self._graph.add(layers.BroadcastTo(shape=like.shape[1:]), scalar)

    def _varies(self, x: Value) -> bool:
        return x.node in self._varying

    def _series(self, row: Value) -> Value | None:
        """The tensor [steps, ...] of which each step takes its own row."""
        if reshape := row.made_by(layers.Reshape):
            whole = self._series(reshape.inputs[0])
            return whole and whole.reshape((self._count, *row.shape))
        gather = row.made_by(layers.Gather)
        if gather is None or gather.layer.axis:
            return None
        whole, index = gather.inputs
        if index.made_by(layers.Cast) and index.info.dtype is DType.INT32:
            (index,) = index.node.inputs
        fits = index is self._number and not self._varies(whole) and whole.shape[0] == self._count
        return whole if fits else None

    def _results(
        self, cell: _Cell, states: Sequence[Value], new: Value, mask: Value | None
    ) -> list[Value] | None:
        x, live = self._series(cell.x), mask and self._series(mask)
        if x is None or (mask and live is None):
            return None
        inputs = {"x": x, **cell.weights} | dict(
            zip("hc", map(self._starts.__getitem__, states), strict=False)
        )
        if live is not None:
            inputs["mask"] = live.reshape(live.shape[:2])
        y, *lasts = attrs.evolve(cell.layer, masked=live is not None).apply(inputs)

        def of_all_steps(value: Value) -> Value | None:
            if reshape := value.made_by(layers.Reshape):
                whole = of_all_steps(reshape.inputs[0])
                return whole and whole.reshape((self._count, *value.shape))
            if live is None:
                return y if value is new else None
            select = value.made_by(layers.Select)
            if select is None or select.inputs[0] is not mask or select.inputs[1] is not new:
                return None
            if self._nexts.get(other := select.inputs[2]) is value:
                return _held(y, inputs["mask"], self._starts[other])
            is_fixed = not self._varies(other) and value.shape == new.shape
            return self._graph.add(layers.Select(), live, y, other) if is_fixed else None

        results = dict(zip(states, lasts, strict=True))
        for argument in self._starts.keys() - results.keys():
            if (series := of_all_steps(self._nexts[argument])) is None:
                return None
            series = self._graph.add(layers.Concat(axis=0), self._starts[argument][None], series)
            last = sliced(series, (self._count, *[0] * argument.info.rank), (1, *argument.shape))
            results[argument] = last.reshape(argument.shape)
        collected = [each for each in map(of_all_steps, self._collected) if each is not None]
        is_whole = len(collected) == len(self._collected)
        return [*(results[x] for x in self._starts), *collected] if is_whole else None


def _held(y: Value, mask: Value, start: Value) -> Value:
    """y [T, B, U], where each step that the mask leaves out repeats the one before."""
    graph, (steps, batch, units) = y.graph, y.shape
    live = composing.cast(mask, DType.INT64)
    seen = graph.add(layers.CumSum(axis=0), live)
    # A table of the step, from 1, at which each sequence has seen so many live ones.
    room = graph.add(layers.BroadcastTo(shape=(steps + 1, batch)), graph.size_tensor(0))
    numbers = (counted(graph, steps)[:, None] + 1) * live
    table = graph.add(layers.ScatterElements(axis=0), room, seen * live, numbers)
    picks = graph.add(layers.GatherElements(axis=0), table, seen) * batch + counted(graph, batch)
    rows = graph.add(layers.Concat(axis=0), start[None], y).reshape(((steps + 1) * batch, units))
    return graph.add(layers.Gather(axis=0), rows, picks)


def _stacked(parts: Sequence[Value]) -> Value:
    return parts[0].graph.add(layers.Concat(axis=0), *parts)


def _operands(y: Value, function: str) -> Iterator[tuple[Value, ...]]:
    """In both orders, if that function makes y."""
    node = y.made_by(layers.Binary)
    return permutations(node.inputs) if node and node.layer.function == function else iter(())


def _factor_beside(x: Value, product: Value) -> Value | None:
    return next((other for own, other in _operands(product, "mul") if own is x), None)


def _is_one_minus(y: Value, x: Value) -> bool:
    node = y.made_by(layers.Binary)
    if node is None or node.layer.function != "sub" or node.inputs[1] is not x:
        return False
    ones = node.inputs[0].constant
    return ones is not None and y.shape == x.shape and bool((ones == 1).all())


def _activated(y: Value) -> tuple[Activation, Value]:
    """The function that gives y, and what it is applied to."""
    layer = y.node.layer
    if isinstance(layer, layers.Unary) and layer.function in _ACTIVATIONS:
        function = cast(ActivationFunction, layer.function)
        return Activation(function, layer.alpha, layer.beta), y.node.inputs[0]
    if isinstance(layer, layers.Clip) and layer.low < layer.high:
        is_relu = layer == layers.Clip()
        return Activation("relu") if is_relu else Activation(
            "clip", layer.low, layer.high
        ), y.node.inputs[0]
    return Activation("identity"), y
