"""Matrix products, and the weights and biases that convolutions take too."""

import numpy as np

from graphir.errors import FileError, ShapeError, UnsupportedError
from graphir.frontends.armnn.conversion import Operator, as_floats, converts, real
from graphir.frontends.armnn.tensors import Declared
from graphir.frontends.shapes import relabelled, swap_last_axes
from graphir.graph import Value
from graphir.layers import FullyConnected, Layer, MatMul, Quantize, Reduce
from graphir.tensor import Array, DType, Quantization

# The adjugate comes from a recurrence, which loses its digits on larger matrices.
_LARGEST_ADJUGATE = 8


def weights_of(op: Operator) -> Value:
    """Older files keep them in the layer, and newer ones feed them to it."""
    return op.constant("weights") if "weights" in op.record.held else op.input(1)


def product(op: Operator, layer: Layer, x: Value, w: Value) -> Value:
    """Adds the layer with its bias. The output channels are the first axis of `w`."""
    w = w if x.info.quantization else as_floats(w, x.info.dtype)
    if not op["has_bias"]:
        return op.add(layer, x, w)
    if "bias" in op.record.held:
        bias, declared = op.graph.constant(op.held("bias").data), op.held("bias").declared
    else:
        bias, (index, slot) = op.input(2), op.record.sources[2]
        declared = op.file.layers[index].outputs[slot]
    bias = bias.reshape((bias.info.size,))
    if x.info.quantization is None or w.info.quantization is None:
        bias = as_floats(relabelled(bias, declared.scaling(0)), x.info.dtype)
    else:
        unit = x.info.quantization.scale * np.array(w.info.quantization.scales)
        bias = _in_units(bias, declared, unit)
    return op.add(layer, x, w, bias)


def _in_units(bias: Value, declared: Declared, unit: Array) -> Value:
    """Arm NN reads a bias at its own scale, which is nearly always that of the products."""
    own = declared.scaling(0)
    sizes = {1, bias.info.size}
    if not {len(unit), declared.scales.size} <= sizes:
        raise ShapeError(f"the scales of the weights or the bias do not fit {bias.info}")
    if own is not None and np.allclose(own.scales, unit, rtol=1e-5, atol=1e-30):
        return bias
    wanted = Quantization(unit, axis=0 if len(unit) > 1 else None)
    values = as_floats(relabelled(bias, own))
    return relabelled(
        bias.graph.add(Quantize(dtype=DType.INT32, quantization=wanted), values), None
    )


@converts("FullyConnected")
def fully_connected(op: Operator) -> Value:
    x, w, declared = op.input(), weights_of(op), op.output()
    w.info.dims("OI")
    w = w if op["is_transposed"] else w.transpose((1, 0))
    if not w.info.size:
        raise ShapeError(f"weights of shape {w.shape} are empty")
    y = product(op, FullyConnected(), x.reshape((-1, w.shape[1])), w)
    keeps_axes = declared.is_static and declared.info.shape[-1:] == y.shape[-1:]
    return y.reshape(declared.info.shape) if keeps_axes else y


@converts("BatchMatMul")
def batch_matmul(op: Operator) -> Value:
    """In a channels-last layout, the matrices lie before the last axis."""
    is_inside, other = (op[f"layout_{name}"].endswith("C") for name in "xy")
    if is_inside != other:
        raise FileError("one operand is channels-first, and the other channels-last")
    operands = [op.input(0), op.input(1)]
    if op["adjoint_x"] or op["adjoint_y"]:
        operands = [real(x) for x in operands]
    for slot, name in enumerate("xy"):
        x = operands[slot]
        x = x.transpose((*range(x.info.rank - 3), -1, -3, -2)) if is_inside else x
        if op[f"transpose_{name}"]:
            x = swap_last_axes(x)
        operands[slot] = _adjugate(x) if op[f"adjoint_{name}"] else x
    y = op.add(MatMul(), *operands)
    return y.transpose((*range(y.info.rank - 3), -2, -1, -3)) if is_inside else y


def _adjugate(a: Value) -> Value:
    """Arm NN's adjoint is the transposed matrix of cofactors. This is Faddeev and LeVerrier's."""
    if a.info.rank < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"an adjoint needs square matrices, not {a.shape}")
    if (n := a.shape[-1]) > _LARGEST_ADJUGATE:
        raise UnsupportedError(f"takes the adjoint of up to {_LARGEST_ADJUGATE} rows, not {n}")
    identity = np.eye(n, dtype=np.float32)
    trace = Reduce(function="sum", axes=(a.info.rank - 2, a.info.rank - 1), keep_dims=True)
    m = a * 0 + identity
    for k in range(1, n):
        step = a @ m
        m = a.graph.add(trace, step * identity) * (identity / k) - step
    return m
