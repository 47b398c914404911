"""Work that backends may leave until the graph is freed, so that their memory does not add up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphir.backends.base import Options

_KEY = "last work"


@contextmanager
def gathering_last_work(options: Options) -> Iterator[None]:
    """The work is done on leaving. No program compiled with `options` may run before then."""
    waiting = options.shared[_KEY] = list[Callable[[], None]]()
    try:
        yield
    finally:
        del options.shared[_KEY]
    for work in waiting:
        work()


def do_last(options: Options, work: Callable[[], None]) -> None:
    """Or at once, if nobody gathers."""
    if _KEY in options.shared:
        options.shared[_KEY].append(work)
    else:
        work()
