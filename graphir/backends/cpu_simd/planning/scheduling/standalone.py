"""Work that shares itself among threads, and joins no chain."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from graphir.backends.cpu_simd.native.calls import Task
from graphir.kernel.views import View


class Standalone(ABC):
    views: Sequence[View]
    """All that it reads and writes."""

    @abstractmethod
    def tasks(self, threads: int) -> list[Task]: ...
