"""Tells the partitions in which a denormal differs from zero by more than its size."""

from collections.abc import Iterable

import numpy as np

from graphir.graph import Node
from graphir.kernel.formula import Formula
from graphir.kernel.fusion import Fused, FusedReduce, as_fused
from graphir.layers import Elementwise, L2Normalize, Layer, Normalize
from graphir.tensor import Array, DType

_SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)


def needs_denormals(nodes: Iterable[Node[Layer]]) -> bool:
    """Whether a layer takes a logarithm, or has a denormal constant, which is meant as a guard."""
    return any(map(_needs_denormals, nodes))


def _needs_denormals(node: Node[Layer]) -> bool:
    layer = node.layer
    if isinstance(layer, Normalize | L2Normalize):
        return _is_denormal(np.array(layer.epsilon), node.output.info.dtype)
    if not isinstance(layer, Elementwise | Fused | FusedReduce):
        return False
    formula = layer.formula if isinstance(layer, FusedReduce) else as_fused(node).quick
    scalars = [(x.constant, x.info.dtype) for x in node.inputs if x.constant is not None]
    return _has_logarithm(formula) or any(
        data.size == 1 and _is_denormal(data, dtype)
        for data, dtype in [*scalars, *_constants(formula)]
    )


def _has_logarithm(formula: Formula) -> bool:
    """In float64, which powers use too, no one operation marks it."""
    return any(s.operation == "exponent" or s.dtype is DType.FLOAT64 for s in formula.statements)


def _constants(formula: Formula) -> list[tuple[Array, DType]]:
    constants = (each for each in formula.statements if each.operation == "constant")
    return [(np.array(each.value), each.dtype) for each in constants]


def _is_denormal(number: Array, dtype: DType) -> bool:
    return dtype.is_float and 0 < abs(float(number.item())) < _SMALLEST_NORMAL
