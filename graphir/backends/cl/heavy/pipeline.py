"""Overlaps the copying of a product's tiles with the multiplying of earlier ones."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphir.backends.cl import ptx
from graphir.backends.cl.emitter import Code, Term
from graphir.backends.cl.heavy.matrices import Stage
from graphir.sizes import is_open


class Feed(NamedTuple):
    stage: Stage
    corner: Callable[[Term], tuple[Term, Term]]
    """The row and the column at which a step's tile starts."""


class Pipeline:
    """Keeps the copies of tiles `ahead` steps before the products. Fetches are one step ahead."""

    def __init__(self, code: Code, feeds: Sequence[Feed], steps: int, slots: int, lag: int) -> None:
        self._code, self._steps, self._slots = code, steps, slots
        self._copied = [feed for feed in feeds if feed.stage.is_async]
        self._fetched = [feed for feed in feeds if not feed.stage.is_async]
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
        for stage, corner in self._copied if self._may_exist(step) else ():
            stage.start_copy(step % self._slots, *corner(step), step < self._steps)
        if self._copied:
            ptx.end_copy_group(self._code)

    def fetch(self, step: Term) -> list[Callable[[], None]]:
        feeds = self._fetched if self._may_exist(step) else ()
        return [
            x.fetch(step % self._slots, *corner(step), step < self._steps) for x, corner in feeds
        ]

    def _may_exist(self, step: Term) -> bool:
        _, least = step.split(1)
        return is_open(self._steps) or least < self._steps
