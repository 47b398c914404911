"""Functions of few codes as tables, which `ref` fills. They are exact, and quick too."""

import numpy as np

from graphir.backends import HOST_MEMORY, QueueDescriptor, TensorHandle, get_backend
from graphir.graph import Node
from graphir.kernel.quantized.codes import has_one_scale
from graphir.layers import Binary, Layer, Unary
from graphir.tensor import Array, DType

_MOST_INDEX_BITS = 16


def index_bits(node: Node[Layer]) -> int | None:
    """How many bits the inputs have together, if the node is to be a table."""
    layer, inputs = node.layer, [value.info for value in node.inputs]
    transcendental = isinstance(layer, Binary) and layer.function in ("pow", "atan2")
    if (isinstance(layer, Unary) or transcendental) and has_one_scale(*inputs, node.output.info):
        bits = sum(8 * info.dtype.itemsize for info in inputs)
        return bits if bits <= _MOST_INDEX_BITS else None
    return None


def index_type(dtype: DType) -> DType:
    """A code indexes a table by its bits."""
    return DType(f"uint{8 * dtype.itemsize}")


def tabulate(node: Node[Layer]) -> Array:
    """The output for every code, with one axis for each input."""
    dtype, count = node.inputs[0].info.dtype, len(node.inputs)
    codes = np.arange(256**dtype.itemsize, dtype=index_type(dtype)).view(dtype)
    inputs: list[TensorHandle] = []
    for value, grid in zip(node.inputs, np.ix_(*[codes] * count), strict=True):
        inputs.append(handle := HOST_MEMORY.allocate(value.info.with_shape(grid.shape)))
        handle.copy_in(grid)
    output = HOST_MEMORY.allocate(node.output.info.with_shape([len(codes)] * count))
    get_backend("ref").create_workload(QueueDescriptor(inputs, [output], None, node))()
    return output.array
