"""Tensors that follow from sizes alone."""

from graphir.layers import Range, SizeTensor
from graphir.reference.dispatch import stored_kernel
from graphir.tensor import Array


@stored_kernel
def from_sizes(layer: Range | SizeTensor) -> Array:
    return layer.numbers()
