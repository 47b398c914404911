"""Overlaps the copying of a product's tiles with the multiplying of earlier ones."""

from collections.abc import Callable, Sequence

from graphir.backends.cl import ptx
from graphir.backends.cl.emitter import Code, Term
from graphir.backends.cl.heavy.matrices import Stage
from graphir.sizes import is_open


class Pipeline:
    """Keeps the copies of tiles `ahead` steps before the products. Fetches are one step ahead."""

    def __init__(
        self,
        code: Code,
        stages: Sequence[Stage],
        corner: Callable[[Stage, Term], tuple[Term, Term]],
        steps: int,
        slots: int,
        lag: int,
    ) -> None:
        self._code, self._corner, self._steps, self._slots = code, corner, steps, slots
        self._copied = [stage for stage in stages if stage.is_async]
        self._fetched = [stage for stage in stages if not stage.is_async]
        self.ahead = slots - 1 - lag

    def fill(self) -> None:
        code = self._code
        # Outside any loop, what the first step works out serves the others.
        self.start_copies(code.term(0))
        for step in code.loop(1, self.ahead) if self._copied and self.ahead > 1 else ():
            self.start_copies(step)
        for land in self.fetch(code.term(0)):
            land()

    def wait(self) -> None:
        if self._copied:
            ptx.await_copy_groups(self._code, but=self.ahead - 1)

    def start_copies(self, step: Term) -> None:
        for stage in self._copied if self._may_exist(step) else ():
            stage.start_copy(step % self._slots, *self._corner(stage, step), step < self._steps)
        if self._copied:
            ptx.end_copy_group(self._code)

    def fetch(self, step: Term) -> list[Callable[[], None]]:
        stages = self._fetched if self._may_exist(step) else ()
        return [
            x.fetch(step % self._slots, *self._corner(x, step), step < self._steps) for x in stages
        ]

    def _may_exist(self, step: Term) -> bool:
        _, least = step.split(1)
        return is_open(self._steps) or least < self._steps
