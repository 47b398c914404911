"""Operations that pick slices by indices or keys."""

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.nnapi.operation import Operation, converter
from graphir.graph import Value
from graphir.layers import ArgReduce, Cast, Compare, Gather, Reduce, Select
from graphir.sizes import same_shape
from graphir.tensor import DType


@converter("GATHER", inputs=3)
def gather(op: Operation) -> Value:
    x = op.tensor(0)
    return op.add(Gather(axis=x.info.axis(op.integer(1))), x, op.tensor(2))


@converter("EMBEDDING_LOOKUP", inputs=2)
def embedding_lookup(op: Operation) -> Value:
    return op.add(Gather(axis=0), op.tensor(1), op.tensor(0))


@converter("HASHTABLE_LOOKUP", inputs=3)
def hashtable_lookup(op: Operation) -> tuple[Value, Value]:
    """The row of each wanted key, or stored zeros if it has none; and which were found."""
    wanted, keys, rows = map(op.tensor, range(3))
    if wanted.info.rank != 1 or not same_shape(keys.info.dims("K"), rows.shape[:1]):
        raise ShapeError(f"cannot look {wanted.shape} up in keys {keys.shape} of {rows.shape}")
    matches = op.add(Compare(function="equal"), wanted[:, None], keys)
    found = op.add(Reduce(function="max", axes=(1,)), matches)
    places = op.add(ArgReduce(function="max", axis=1), op.add(Cast(dtype=DType.INT32), matches))
    zero = op.graph.constant(np.zeros((), rows.info.dtype), rows.info.quantization)
    keep = found.reshape((*wanted.shape, *[1] * (rows.info.rank - 1)))
    picked = op.add(Select(), keep, op.add(Gather(axis=0), rows, places), zero)
    hits = Cast(dtype=DType.UINT8, quantization=op.outputs[-1].info.quantization)
    return picked, op.add(hits, found)
