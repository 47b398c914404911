"""Layer norms that take no launch: the product that reads one works it out on the way.

(x - mean) * gain * scale + offset, times weights, is
(x @ scaled weights - mean * their sums) * gain + a bias. Only each row's mean and gain are missing,
and the product sees all of the row.
"""

from __future__ import annotations

from collections.abc import Mapping

import attrs
import numpy as np

from graphir.backends.cl.epilogue import Epilogue
from graphir.kernel.formula import Formula, operand
from graphir.kernel.functions import multiply_add
from graphir.kernel.views import Buffer, View
from graphir.layers import Normalize
from graphir.tensor import Array, DType


@attrs.define
class Norm:
    """A float16 norm along the last axis of a dense x, with constant parameters."""

    layer: Normalize
    x: View
    scale: Array
    offset: Array
    moments: View | None = None
    """Each row's mean and gain, once a product has stored them."""

    def fold(self, weights: Array, to: Epilogue) -> tuple[Array, Epilogue] | None:
        """Weights [O, I] for x itself, and an epilogue of the sum, the mean and the gain."""
        wide = weights.astype(np.float32)
        with np.errstate(all="ignore"):
            bias, scaled = wide @ self.offset, (wide * self.scale).astype(np.float16)
            # These are of the weights as rounded, so that the mean cancels to the last digit.
            sums = scaled.sum(axis=1, dtype=np.float32)
        if not np.isfinite(sums + bias).all():
            return None
        total, mean, gain, negated_sums, shift = map(operand, range(5))
        result = multiply_add(multiply_add(mean, negated_sums, total), gain, shift)
        return scaled, to.after(result, [View.of(-sums), View.of(bias)], results=3)


def without_norms(to: Epilogue, norms: Mapping[Buffer, Norm]) -> Epilogue:
    """Where an operand is a norm whose moments are known, works that out from its input."""
    terms, views = [], list(to.operands)
    for at, view in enumerate(to.operands):
        term, norm = operand(at + 1, view.dtype), norms.get(view.buffer)
        if norm and norm.moments and _has_same_rows(view, norm.x):
            views[at] = attrs.evolve(view, buffer=norm.x.buffer, offset=norm.x.offset)
            mean, gain, scale, offset = (operand(len(views) + n) for n in range(1, 5))
            term = multiply_add((term.cast(DType.FLOAT32) - mean) * gain, scale, offset)
            term = term.cast(view.dtype)
            moments = norm.moments.reshape((*view.shape[:-1], 2))
            assert moments is not None
            parts = [moments.slice(-1, 0, 1), moments.slice(-1, 1, 1)]
            parts += View.of(norm.scale), View.of(norm.offset)
            views += (part.broadcast(view.shape) for part in parts)
        terms.append(term)
    if len(views) == len(to.operands):
        return to
    kinds = {int(s.number): s.dtype for s in to.formula.statements if s.operation == "operand"}
    formula = Formula.of(to.formula(operand(0, kinds.get(0, DType.FLOAT32)), *terms))
    return Epilogue(to.output, formula, tuple(views))


def _has_same_rows(view: View, x: View) -> bool:
    is_alike = view.dtype is x.dtype and view.size == x.size
    return is_alike and view.is_dense and view.shape[-1:] == x.shape[-1:]
