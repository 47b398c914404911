"""The ways to multiply tiles in local memory.

A worker is a work-item, or a warp on the tensor cores, and holds `high` x `wide` blocks of sums.
The `down` x `across` workers of a slice share a tile's rows and columns, and the slices take turns
along its depth.
"""

import attrs

from graphir.backends.cl.device import Device
from graphir.tensor import DType


@attrs.frozen(kw_only=True)
class Multiplier:
    name: str
    held: DType
    """The type of the tiles' elements. Codes may also be unsigned."""
    items: int
    """The work-items of a worker."""
    block: tuple[int, int, int]
    """The rows, columns and depth that a worker multiplies at once."""

    @property
    def is_warps(self) -> bool:
        return self.items > 1


ITEMS = Multiplier(name="items", held=DType.FLOAT32, items=1, block=(1, 4, 4))
WARPS = Multiplier(name="warps", held=DType.FLOAT16, items=32, block=(16, 16, 16))
CODE_ITEMS = Multiplier(name="items", held=DType.INT8, items=1, block=(1, 4, 16))
CODE_WARPS = Multiplier(name="warps", held=DType.INT8, items=32, block=(16, 16, 32))


def multiplier_for(weights: DType, device: Device) -> Multiplier:
    if weights.is_integer:
        return CODE_WARPS if device.has_ptx else CODE_ITEMS
    return WARPS if weights is DType.FLOAT16 and device.has_ptx else ITEMS
