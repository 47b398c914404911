"""The end of a hand-written kernel: the fused formula, and the store."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from graphir.backends.cl.formulas import render, tables
from graphir.backends.cl.syntax import load_run, store_run
from graphir.kernel.formula import Expr, Formula, operand
from graphir.kernel.views import View


@attrs.frozen
class Epilogue:
    """output = formula(the kernel's result, *operands), where all the views have one shape."""

    output: View
    formula: Formula
    operands: tuple[View, ...] = ()

    @property
    def reads(self) -> dict[str, View]:
        """For the `Launch`, as is `writes`."""
        operands = {f"operand{at}": view for at, view in enumerate(self.operands)}
        return operands | tables(self.formula)

    @property
    def writes(self) -> dict[str, View]:
        return {"y": self.output}

    def map(self, change: Callable[[View], View]) -> Epilogue:
        """The same epilogue after one change to every view, such as a slice."""
        return Epilogue(change(self.output), self.formula, tuple(map(change, self.operands)))

    def after(self, result: Expr, views: Sequence[View] = ()) -> Epilogue:
        """This epilogue, on an expression of the kernel's result and then of `views`."""
        own = (operand(at, view.dtype) for at, view in enumerate(self.operands, 1 + len(views)))
        operands = (*(view.broadcast(self.output.shape) for view in views), *self.operands)
        return Epilogue(self.output, Formula.of(self.formula(result, *own)), operands)

    def store(self, results: Sequence[str], index: Sequence[str]) -> str:
        """A C block that finishes and stores `results`, which are C expressions.

        They lie along the last axis from `index` on, which has a C expression for each axis.
        The last is a multiple of `len(results)`. Vectors are used where the views allow it.
        """
        lines, runs = [], [results]
        for at, view in enumerate(self.operands):
            loads, run = load_run(f"operand{at}_value", f"operand{at}", view, index, len(results))
            lines += loads
            runs.append(run)
        finals = [f"final{lane}" for lane in range(len(results))]
        for final, operands in zip(finals, zip(*runs, strict=True), strict=True):
            lines += render(self.formula, operands, final)
        return "\n".join(["{", *lines, *store_run("y", self.output, index, finals), "}"])
