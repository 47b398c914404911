"""What NVIDIA's driver can do beyond what it documents. Each is used only after a trial."""

from contextlib import suppress
from functools import cache

import numpy as np

from graphir.backends.base import Handles
from graphir.backends.cl import ptx
from graphir.backends.cl.constants import Constants
from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code
from graphir.backends.cl.executable import Executable
from graphir.backends.cl.heavy.matrices import CHUNK, Matrix, Slots, Stage
from graphir.errors import BackendError
from graphir.kernel.views import View
from graphir.tensor import Array, DType, TensorInfo

_USUAL_LOCAL_BYTES = 48 * 1024
_LARGE_LOCAL_BYTES = (220 * 1024, 96 * 1024)
_BESIDE_TILES = 2048


@cache
def most_local_bytes(device: Device) -> int:
    """For tiles. The driver reports 48 KiB, but a recent one gives a kernel what the chip has."""
    for size in _LARGE_LOCAL_BYTES if device.has_ptx else ():
        code, count = Code(1), (size + _BESIDE_TILES) // 4
        memory, y = code.local("int", count, "memory"), View.new((1,), DType.INT32)
        (last,) = code.read(View.of(np.array([count - 1], np.int32)), "last").run([0])
        memory[last].set(last)
        code.barrier()
        code.write(y, "y").store([0], [memory[count - 1]])
        if _gives(code, y, np.array([count - 1]), device):
            return size
    return min(device.local_bytes, _USUAL_LOCAL_BYTES)


@cache
def has_warpgroups(device: Device) -> bool:
    """Whether `wgmma` can be had, by the detour that `program.HOPPER_ONLY` describes."""
    if device.nvidia_capability != (9, 0) or device.largest_group < 4 * ptx.WARP:
        return False
    code, y = Code(4 * ptx.WARP, has_ptx=True), View.new((64, 16))
    a, b = (np.random.default_rng(n).integers(-8, 8, (n, 64)).astype(np.float16) for n in y.shape)
    left, right = (Slots(code.local(CHUNK, 8 * n, "tile", 1024), n, 8) for n in y.shape)
    zero = code.term(0)
    for data, slots in ((a, left), (b, right)):
        Stage(Matrix(View.of(data)), [], slots, DType.FLOAT16).fetch(0, zero, zero)()
    sums = [code.variable("float", 0) for _ in range(8)]
    ptx.publish_to_warpgroups(code)
    code.barrier()
    ptx.begin_warpgroup_products(code)
    for column in range(0, 8, 2):
        corners = left.corner(0, zero, column), right.corner(0, zero, column)
        ptx.start_warpgroup_product(sums, *corners, 8, DType.FLOAT16)
    ptx.end_warpgroup_products(code)
    ptx.await_warpgroup_products(code, 0, sums)
    output, row = code.write(y, "y"), code.item // ptx.WARP * 16 + code.item % ptx.WARP // 4
    for at in range(0, 8, 2):
        output.store([row + at // 2 % 2 * 8, code.item % 4 * 2 + at // 4 * 8], sums[at : at + 2])
    return _gives(code, y, a.astype(np.float32) @ b.T, device)


def _gives(code: Code, y: View, expected: Array, device: Device) -> bool:
    with suppress(BackendError):
        executable = Executable([code.launch("trial", 1)], [y.buffer], device, Constants(device))
        result = device.memory.allocate(TensorInfo(y.shape, y.dtype))
        result.copy_in(np.zeros_like(expected))
        executable.bind(Handles([], [result], None))()
        return np.array_equal(result.copy_out(), expected)
    return False
