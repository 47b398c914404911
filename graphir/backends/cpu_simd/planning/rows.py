"""Plans softmax and layer norm over the last axes as one kernel. Other axes take several nests."""

import math
from collections.abc import Sequence

import attrs

from graphir.backends.cpu_simd.kernels.rows import NormalizeKernel, SoftmaxKernel
from graphir.backends.cpu_simd.native.calls import Call, Kernel, Place, Task
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    Span,
    shared_out,
)
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.graph import Node
from graphir.kernel.nest import Nest, copy
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import Layer, Normalize, Softmax
from graphir.sizes import is_open, typical
from graphir.tensor import DType

# A longer row needs the nests' float64 sums.
_LONGEST_ROW = 16384
# Many rows this short are better done several to a vector, as nests do them.
_SHORT_ROW, _MANY_ROWS = 8, 256
_ROW_CYCLES, _ELEMENTS_IN_TWO_CYCLES = 60, 5


@attrs.frozen
class Rows(Standalone):
    kernel: Kernel
    views: Sequence[View]
    """The matrices x and y, and then the kernel's parameters."""

    def tasks(self, threads: int) -> list[Task]:
        x, y, *parameters = self.views
        rows, length = x.shape
        cycles = rows * (_ROW_CYCLES + length * 2 // _ELEMENTS_IN_TWO_CYCLES)

        def call(share: Span) -> Call:
            layout = ((Place.of(m, share.start * m.strides[0]), m.strides[0]) for m in (x, y))
            places = map(Place.of, parameters)
            return Call(
                self.kernel,
                (share.stop - share.start, length, *next(layout), *next(layout), *places),
            )

        return [[[call(share)] for share in shared_out(Span(0, rows), cycles, threads)]]


def row_length(node: Node[Layer]) -> int:
    """The length of the rows that a row kernel would make of this node; 0 if none suits it."""
    match node.layer:
        case Softmax(axis=axis, beta=beta) if beta > 0:
            axes: Sequence[int] = (axis,)
        case Normalize(axes=axes) if axes:
            pass
        case _:
            return 0
    x, *parameters = (value.info for value in node.inputs)
    if not x.size or any(v.info.dtype is not DType.FLOAT32 for v in (*node.inputs, node.output)):
        return 0
    length, first = math.prod(x.shape[axis] for axis in axes), min(axes)
    varies_by_row = any(math.prod(each.shape[: first - x.rank]) != 1 for each in parameters)
    if length != math.prod(x.shape[first:]) or varies_by_row:
        return 0
    if is_open(length):
        # A softmax sums terms of one sign, and loses few digits even in a long row.
        return length if isinstance(node.layer, Softmax) else 0
    is_short = length < _SHORT_ROW and typical(x.size // length) > _MANY_ROWS
    return 0 if is_short or length > _LONGEST_ROW else length


def lower_rows(node: Node[Layer], storage: Storage) -> list[Nest | Standalone]:
    layer, length = node.layer, row_length(node)
    x, *parameters = map(storage.read, node.inputs)
    if isinstance(layer, Softmax):
        kernel: Kernel = SoftmaxKernel(beta=layer.beta, log=layer.log)
    else:
        assert isinstance(layer, Normalize)
        count, first = len(parameters), min(layer.axes)
        kernel = NormalizeKernel(epsilon=layer.epsilon, center=layer.center, parameters=count)
        row = (*[1] * first, *x.shape[first:])
        parameters = [each.broadcast(row) for each in parameters]
    work: list[Nest | Standalone] = []

    def matrix(view: View) -> View:
        if (found := _as_matrix(view, length)) is None:
            work.append(copy(dense := View.new(view.shape), view))
            found = dense.with_layout((view.size // length, length), (length, 1))
        return found

    x, *parameters = map(matrix, (x, *parameters))
    y = storage.write(node.output)
    if (result := _as_matrix(y, length)) is not None:
        return [*work, Rows(kernel, (x, result, *parameters))]
    dense = View.new(y.shape)
    return [*work, Rows(kernel, (x, matrix(dense), *parameters)), copy(y, dense)]


def _as_matrix(view: View, length: int) -> View | None:
    matrix = view.reshape((view.size // length, length))
    return matrix if matrix is not None and (length == 1 or matrix.strides[1] == 1) else None
