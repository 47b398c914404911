"""Attention in one launch, which never stores the scores.

A work-group takes a few queries through the keys, a tile at a time. It keeps each query's highest
score so far, and scales its sums down whenever that rises.
"""

from collections.abc import Sequence

from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy.attention import items, warps
from graphir.backends.cl.heavy.attention.heads import Heads
from graphir.backends.cl.heavy.jobs import bands, tunable
from graphir.backends.cl.launch import Launch
from graphir.kernel.views import View
from graphir.layers import Attention
from graphir.sizes import is_open
from graphir.tensor import DType, TensorInfo


def takes(inputs: Sequence[TensorInfo], device: Device) -> bool:
    """Whether heads of these sizes fit in the device's registers and local memory."""
    q, _, v, *limits = inputs
    depth, features = q.shape[-1], v.shape[-1]
    if is_open(depth, features) or any(x.dtype is DType.FLOAT64 for x in limits):
        return False
    return warps.fits(q.dtype, depth, features, device) or items.fits(depth, features, device)


def launches(
    layer: Attention, inputs: Sequence[View], to: Epilogue, device: Device
) -> list[Launch]:
    heads = Heads.of(layer, inputs, to)
    if warps.fits(heads.q.dtype, heads.depth, heads.features, device):
        return [
            tunable(warps.WarpAttention(heads, device, x)) for x in bands(heads.queries, device)
        ]
    return [items.launch(heads, device)]
