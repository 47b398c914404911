"""Functions of few codes as tables, which `ref` fills. They are exact, and quick too."""

from collections.abc import Sequence

import numpy as np

from graphir.graph import Node
from graphir.kernel.formula import Expr, operand, table
from graphir.kernel.quantized.codes import has_one_scale
from graphir.layers import Binary, Cast, Clip, Dequantize, Layer, Quantize, Unary
from graphir.reference.dispatch import StoredTensor, compute
from graphir.tensor import Array, DType

_MOST_INDEX_BITS = 16


def index_bits(node: Node[Layer]) -> int | None:
    """How many bits the inputs have together, if the node is to be a table."""
    layer, inputs = node.layer, [value.info for value in node.inputs]
    transcendental = isinstance(layer, Binary) and layer.function in ("pow", "atan2")
    if (
        (isinstance(layer, Unary) or transcendental)
        and has_one_scale(*inputs)
        and _is_uniform(node)
    ):
        bits = sum(8 * info.dtype.itemsize for info in inputs)
        return bits if bits <= _MOST_INDEX_BITS else None
    return None


def index_type(dtype: DType) -> DType:
    """A code indexes a table by its bits."""
    return DType(f"uint{8 * dtype.itemsize}")


def tabulate(node: Node[Layer]) -> Array:
    """The output for every code, with one axis for each input."""
    return _on_ref(node, np.ix_(*(_all_codes(value.info.dtype) for value in node.inputs)))


def byte_results(node: Node[Layer], earlier: Array | None = None) -> Array | None:
    """If the node is a function of one tensor: its result for each of 256 values of that.

    They are `earlier`, or else all that a byte can hold.
    """
    if not isinstance(node.layer, Unary | Binary | Clip | Cast | Quantize | Dequantize):
        return None
    variables = [value for value in dict.fromkeys(node.inputs) if value.constant is None]
    if [value.shape for value in variables] != [node.output.shape] or not node.output.info.size:
        return None
    if earlier is None and (dtype := variables[0].info.dtype) in (DType.INT8, DType.UINT8):
        earlier = _all_codes(dtype)
    if earlier is None or not _is_uniform(node):
        return None
    inputs = [earlier if x.constant is None else _sole_number(x.constant) for x in node.inputs]
    arrays = [each for each in inputs if each is not None]
    return _on_ref(node, arrays) if len(arrays) == len(inputs) else None


def look_up(entries: Array, dtype: DType) -> Expr:
    """The entry for the byte that is operand 0."""
    return table(entries, operand(0, dtype).bitcast(DType.UINT8))


def _is_uniform(node: Node[Layer]) -> bool:
    """Whether none of its tensors is quantized along an axis."""
    quantizations = (value.info.quantization for value in (*node.inputs, node.output))
    return all(each is None or each.axis is None for each in quantizations)


def _sole_number(data: Array) -> Array | None:
    bits = data.ravel().view(index_type(DType.of(data.dtype)))
    return data.ravel()[:1] if (bits == bits[0]).all() else None


def _all_codes(dtype: DType) -> Array:
    return np.arange(256**dtype.itemsize, dtype=index_type(dtype)).view(dtype)


def _on_ref(node: Node[Layer], arrays: Sequence[Array]) -> Array:
    """The node's result for inputs of other shapes."""
    pairs = zip(node.inputs, arrays, strict=True)
    inputs = [StoredTensor(array, value.info.with_shape(array.shape)) for value, array in pairs]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return compute(node.layer, inputs, [node.output.info.with_shape(shape)])[0].copy()
