"""The end of a hand-written kernel: the fused formula, and the store."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from graphir.backends.cl.emitter import Code, Fetched, Index, Term, Test
from graphir.backends.cl.formulas import compute
from graphir.kernel.formula import Expr, Formula, operand
from graphir.kernel.views import View


@attrs.frozen
class Epilogue:
    """output = formula(the kernel's result, *operands), where all the views have one shape.

    A kernel may have several `results` at each place.
    """

    output: View
    formula: Formula
    operands: tuple[View, ...] = ()
    results: int = 1

    @property
    def views(self) -> tuple[View, ...]:
        return self.output, *self.operands

    def map(self, change: Callable[[View], View]) -> Epilogue:
        """The same epilogue after one change to every view, such as a slice."""
        output, *operands = map(change, self.views)
        return attrs.evolve(self, output=output, operands=tuple(operands))

    def after(self, result: Expr, views: Sequence[View] = (), results: int = 1) -> Epilogue:
        """This epilogue, on an expression of the kernel's `results` and then of `views`."""
        assert self.results == 1
        first = results + len(views)
        own = (operand(at, view.dtype) for at, view in enumerate(self.operands, first))
        operands = (*(view.broadcast(self.output.shape) for view in views), *self.operands)
        return Epilogue(self.output, Formula.of(self.formula(result, *own)), operands, results)


class Ending:
    """An epilogue in a kernel."""

    def __init__(self, code: Code, epilogue: Epilogue) -> None:
        self._code, self._formula = code, epilogue.formula
        self._output = code.write(epilogue.output, "y")
        self._operands = [code.read(view, "operand") for view in epilogue.operands]

    def fetch(self, index: Sequence[Index], width: int) -> list[Fetched]:
        """Starts to load the operands of a run."""
        return [each.fetch(index, width) for each in self._operands]

    def store(
        self,
        index: Sequence[Index],
        run: Sequence[Term],
        *shared: Term,
        fetched: Sequence[Fetched] | None = None,
        when: Test = True,
    ) -> None:
        """Finishes and stores a run of results. The kernel's further results are `shared` by it."""
        code = self._code
        # What comes before the test can be used again after it.
        operands = [each() for each in fetched or ()]
        with code.when(when):
            if fetched is None:
                operands = [each() for each in self.fetch(index, len(run))]
            lanes = zip(run, *operands, strict=True)
            finals = [compute(code, self._formula, x, *shared, *rest) for x, *rest in lanes]
            self._output.store(index, finals)
