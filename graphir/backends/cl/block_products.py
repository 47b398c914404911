"""Products with block-quantized weights, which stay on the device as the file has them."""

import math
from functools import reduce
from operator import add

from graphir.backends.cl import heavy
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.plan import Plan
from graphir.graph import Node
from graphir.kernel.casts import convert, widened
from graphir.kernel.describe import surround
from graphir.kernel.formula import Expr, identity
from graphir.kernel.script import Script
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import BlockProduct, FullyConnected, Layer
from graphir.sizes import is_open
from graphir.tensor import TensorInfo

# From this many rows on, it pays to unpack the weights into the arena, for the tiled kernel.
_MANY_ROWS = 16


def lower_block_product(
    layer: BlockProduct, node: Node[Layer], storage: Storage, plan: Plan
) -> None:
    (x, *stored), y = map(storage.read, node.inputs), storage.write(node.output)
    if y.size == 0:
        return
    (outputs, blocks, _), depth, rows = stored[0].shape, x.shape[-1], math.prod(x.shape[:-1])
    script, whole = Script(node.name, exact=True), blocks * layer.block
    # The first and the later codes of each byte, as [outputs, blocks, bytes].
    parts = _weights(script, layer.bits, x, *stored)
    apart = (*stored[0].shape, len(parts))
    infos = [TensorInfo(x.shape, x.dtype), TensorInfo((outputs, depth), x.dtype)]
    is_many = not is_open(rows) and rows >= _MANY_ROWS
    if is_many and heavy.takes(FullyConnected(), infos, plan.device):
        unpacked = View.new(apart, x.dtype)
        for at, part in enumerate(parts):
            script.store(_part(unpacked, at), convert(part, x.dtype))
        plan.add(*script.nests)
        weights = unpacked.with_layout((outputs, depth), (whole, 1))
        heavy.lower(FullyConnected(), [x, weights], Epilogue(y, identity(y.dtype)), plan)
        return
    if whole > depth:
        padded = View.new((*x.shape[:-1], whole), x.dtype)
        plan.add(*surround(padded, x, [*[(0, 0)] * (len(x.shape) - 1), (0, whole - depth)], 0))
        x = padded
    x = plan.reshape(x, (*x.shape[:-1], 1, *apart[1:]))
    terms = (convert(script.load(_part(x, at)), w.dtype) * w for at, w in enumerate(parts))
    sums = y if y.dtype is parts[0].dtype else View.new(y.shape, parts[0].dtype)
    rank = len(y.shape)
    script.reduce("sum", (rank, rank + 1), reduce(add, terms), sums.insert_axes(rank, 2))
    if sums is not y:
        script.store(y, convert(script.load(sums), y.dtype))
    plan.add(*script.nests)


def _weights(script: Script, bits: int, x: View, codes: View, *factors: View) -> list[Expr]:
    dtype, packed = widened(x.dtype), script.load(codes)
    scale, *zero = (convert(script.load(each.insert_axes(2)), dtype) for each in factors)
    centre = zero[0] if zero else 2 ** (bits - 1)
    fields = ((packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits))
    return [(field.cast(dtype) - centre) * scale for field in fields]


def _part(view: View, at: int) -> View:
    """One index of the last axis."""
    return view.with_layout(view.shape[:-1], view.strides[:-1], at * view.strides[-1])
