"""Plans a DynamicQuantize layer as two tasks, where nests would take seven."""

from collections.abc import Sequence

import attrs

from graphir.backends.cpu_simd.kernels.dynamic_codes import RANGE_WORDS, CodesKernel, RangeKernel
from graphir.backends.cpu_simd.native.calls import Call, Place, Task
from graphir.backends.cpu_simd.planning.scheduling.splitting import Span, length, shared_out
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.graph import Node
from graphir.kernel.nest import Nest
from graphir.kernel.quantized.dynamic import dynamic_quantize
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import Layer
from graphir.tensor import DType

_ELEMENTS_PER_CYCLE = 2


def lower_dynamic_codes(node: Node[Layer], storage: Storage) -> Sequence[Nest | Standalone]:
    x, codes, *parameters = views = [storage.read(*node.inputs), *map(storage.write, node.outputs)]
    if x.size != 0 and x.is_dense and codes.is_dense:
        return [_DynamicCodes(views)]
    return dynamic_quantize(x, codes, *parameters)


@attrs.frozen
class _DynamicCodes(Standalone):
    views: Sequence[View]
    """x, the codes, the scale and the zero point."""

    def tasks(self, threads: int) -> list[Task]:
        x, codes, scale, zero = self.views
        shares = shared_out(Span(0, x.size), x.size // _ELEMENTS_PER_CYCLE, threads)
        ranges = View.new((len(shares), RANGE_WORDS), DType.INT32)
        finding: Task = []
        coding: Task = []
        for number, share in enumerate(shares):
            mine = Place.of(x, share.start), length(share)
            finding.append([Call(RangeKernel(), (*mine, Place.of(ranges, number * RANGE_WORDS)))])
            others = Place.of(codes, share.start), Place.of(ranges), len(shares)
            written = Place.of(scale), Place.of(zero), int(not number)
            coding.append([Call(CodesKernel(), (*mine, *others, *written))])
        return [finding, coding]
