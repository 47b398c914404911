"""Layers that pick or place elements by indices that arrive as a tensor."""

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import Movement, check_axes
from graphir.tensor import TensorInfo


def check_indices(indices: TensorInfo) -> None:
    if not indices.dtype.is_integer or indices.quantization is not None:
        raise ShapeError(f"indices are plain integers, not {indices}")


@attrs.frozen(kw_only=True)
class Gather(Movement):
    """The slices of x along `axis` that the indices name; a negative one counts from the end.

    The first `batch_dims` axes of x and of the indices go together.
    """

    axis: int
    batch_dims: int = 0

    def infer(self, x: TensorInfo, indices: TensorInfo) -> tuple[TensorInfo]:
        check_axes(x, self.axis)
        check_indices(indices)
        batch = self.batch_dims
        if not 0 <= batch <= self.axis or indices.shape[:batch] != x.shape[:batch]:
            raise ShapeError(f"{x.shape} and indices {indices.shape} do not share {batch} axes")
        shape = (*x.shape[: self.axis], *indices.shape[batch:], *x.shape[self.axis + 1 :])
        return (x.with_shape(shape),)
