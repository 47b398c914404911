"""The steps of Rnn, Gru and Lstm."""

from graphir.kernel import functions as fn
from graphir.kernel.elementwise import unary
from graphir.kernel.formula import Expr, select
from graphir.kernel.recurrent.cell import Cell, part
from graphir.kernel.views import View
from graphir.layers import Activation, Gru, Lstm, Rnn, Unary
from graphir.layers.recurrent import FloatRecurrent
from graphir.layers.recurrent_lstm import NORM_EPSILON


class _FloatCell(Cell):
    layer: FloatRecurrent

    def project(self, x: View) -> View:
        # Layer norm takes away whatever is added before it, so there the bias comes later.
        bias = None if "norm" in self.views else self.views["bias"]
        return self.product(x, self.views["w"], bias=bias)

    def activate(self, activation: Activation, total: Expr) -> Expr:
        return _activated(activation, _clipped(total, self.layer.gate_clip))

    def unless_masked(self, new: Expr, old: View) -> Expr:
        return select(self.read("mask"), new, self.read(old)) if self.layer.masked else new


class RnnCell(_FloatCell):
    layer: Rnn

    def step(self, projected: View, h: View, next_h: View) -> None:
        def finish(sums: Expr) -> Expr:
            new = self.activate(self.layer.activation, sums + self.read(projected))
            return self.unless_masked(new, h)

        self.product(h, self.views["r"], finish, output=next_h)


class GruCell(_FloatCell):
    layer: Gru

    def step(self, projected: View, h: View, next_h: View) -> None:
        layer, r, units = self.layer, self.views["r"], self.units
        update, reset, candidate = (slice(at * units, (at + 1) * units) for at in range(3))
        weights = r if layer.reset_after else part(r, 0, slice(candidate.start))
        sums = self.product(h, weights, bias=self.views.get("recurrent_bias"))

        def gate(columns: slice) -> Expr:
            total = self.read(projected, columns) + self.read(sums, columns)
            return self.activate(layer.gate_activation, total)

        if layer.reset_after:
            past = gate(reset) * self.read(sums, candidate)
        else:
            recalled = self.keep(gate(reset) * self.read(h))
            past = self.read(self.product(recalled, part(r, 0, candidate)))
        new = self.activate(layer.activation, self.read(projected, candidate) + past)
        kept = gate(update)
        self.store(next_h, self.unless_masked((1 - kept) * new + kept * self.read(h), h))


class LstmCell(_FloatCell):
    layer: Lstm

    def step(self, projected: View, h: View, next_h: View) -> None:
        layer, c = self.layer, self.views["c"]
        sums = self.product(h, self.views["r"], lambda sums: sums + self.read(projected))
        gates = {name: self._gate(name, sums) for name in layer.gates[:-1]}
        keep = gates["forget"] if "forget" in gates else 1 - gates["input"]
        admit = gates["input"] if "input" in gates else 1 - keep
        cell = _clipped(keep * self.read(c) + admit * gates["candidate"], layer.cell_clip)
        self.store(c, self.unless_masked(cell, c))
        new = self._gate("output", sums) * _activated(layer.cell_activation, self.read(c))
        if layer.projection:
            weights, bias = self.views["projection"], self.views["projection_bias"]
            new = self.read(self.product(self.keep(new), weights, bias=bias))
            new = _clipped(new, layer.projection_clip)
        self.store(next_h, self.unless_masked(new, h))

    def _gate(self, name: str, sums: View) -> Expr:
        layer, rows = self.layer, self.layer.rows(name, self.units)
        total = self.read(sums, rows)
        if layer.peephole and name != "candidate":
            total += self.read("c") * self.read("peephole", layer.peephole_rows(name, self.units))
        if layer.layer_norm:
            total = self.less_mean([1], total)
            total /= fn.sqrt(self.total("mean", [1], total * total) + NORM_EPSILON)
            total = total * self.read("norm", rows) + self.read("bias", rows)
        activation = layer.activation if name == "candidate" else layer.gate_activation
        return self.activate(activation, total)


def _activated(activation: Activation, x: Expr) -> Expr:
    alpha, beta = activation.alpha, activation.beta
    match activation.function:
        case "identity":
            return x
        case "relu":
            return fn.clip(x, 0)
        case "clip":
            return fn.clip(x, alpha, beta)
        case "affine":
            return x * alpha + beta
        case "softsign":
            return x / (abs(x) + 1)
        case "scaled_tanh":
            return fn.tanh(x * beta) * alpha
        case "thresholded_relu":
            return select(x > alpha, x, 0)
        case function:
            return unary(Unary(function=function, alpha=alpha, beta=beta), x)


def _clipped(x: Expr, bound: float) -> Expr:
    return fn.clip(x, -bound, bound)
