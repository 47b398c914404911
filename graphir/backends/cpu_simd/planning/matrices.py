"""Plans a matrix product whose depth or columns are open, or whose type is float64."""

from collections.abc import Sequence

import attrs

from graphir.backends.cpu_simd.kernels.matrices import TILE_ROWS, MatrixArguments, MatrixKernel
from graphir.backends.cpu_simd.native.calls import Call, Place, Task
from graphir.backends.cpu_simd.planning.scheduling.splitting import Span, shared_out
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.kernel.views import View
from graphir.sizes.multiples import ceil_div

_PRODUCTS_PER_CYCLE = 16


@attrs.frozen
class Matrices(Standalone):
    views: Sequence[View]
    """a, b and y: each a batch of matrices with dense rows."""

    def tasks(self, threads: int) -> list[Task]:
        (count, rows, depth), columns = self.views[0].shape, self.views[1].shape[2]
        cycles = count * rows * depth * columns // _PRODUCTS_PER_CYCLE
        layout = [view.strides[axis] for axis in (0, 1) for view in self.views]
        words = *map(Place.of, self.views), *layout, rows, depth, columns
        shares = shared_out(Span(0, count * ceil_div(rows, TILE_ROWS)), cycles, threads)
        kernel = MatrixKernel(self.views[0].dtype)
        return [[[Call(kernel, MatrixArguments._make((*words, *x)))] for x in shares]]
