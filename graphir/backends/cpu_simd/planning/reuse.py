"""Plans the copy that a cache needs only if its two ends are not the same memory."""

from collections.abc import Sequence

import attrs

from graphir.backends.cpu_simd.native.calls import Call, Kernel, KernelEmitter, Place, Task
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.graph import Node
from graphir.kernel.nest import Nest, copy
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import Layer

_LINE = 64


@attrs.frozen
class CopyUnlessSame(Kernel):
    """Takes a number of bytes, a source and a destination."""

    def emit(self, code: KernelEmitter) -> None:
        count, *places = code.integers(3)
        x, y = (code.pointer(place, "i8") for place in places)
        with code.when(~x.address.equals(y.address)):
            for at in code.loop(whole := count & -_LINE, step=_LINE):
                (y + at).store((x + at).load(_LINE))
            for at in code.loop(count, whole):
                (y + at).store((x + at).load())


@attrs.frozen
class Reusing(Standalone):
    views: Sequence[View]

    def tasks(self, threads: int) -> list[Task]:
        x, y = self.views
        return [[[Call(CopyUnlessSame(), (x.nbytes, Place.of(x), Place.of(y)))]]]


def lower_reuse(node: Node[Layer], storage: Storage) -> list[Nest | Standalone]:
    x, y = storage.read(node.inputs[0]), storage.write(node.output)
    return [Reusing((x, y)) if x.is_dense and y.is_dense else copy(y, x)]
