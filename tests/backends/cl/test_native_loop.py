import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

from graphir.backends.cl import ClBackend
from graphir.backends.cl.native_loop import native_loop

SOURCE = """
kernel void append(global int* digits, int digit) {
    const int at = get_global_id(1) * get_global_size(0) + get_global_id(0);
    digits[at] = digits[at] * 10 + digit * get_local_size(0);
}"""


@pytest.mark.parametrize(
    ("second_group", "accepted", "expected"),
    [((2, 1), 3, [149, 149, 149, 14, 14, 14, 1, 1]), ((5, 1), 1, [1] * 8)],
)
def test_kernels_run_in_order_until_the_driver_refuses_one(second_group, accepted, expected):
    queue = ClBackend().queue
    program = cl.Program(queue.context, SOURCE).build(["-cl-std=CL1.2"], cache_dir=False)
    digits = pyopencl.array.to_device(queue, np.zeros(8, np.int32))
    calls = []
    for digit, sizes in enumerate([((8,), (1,)), ((2, 3), second_group), ((3,), (3,))], start=1):
        kernel = cl.Kernel(program, "append")
        kernel.set_args(digits.data, np.int32(digit))
        calls.append((kernel, *sizes))

    assert native_loop(queue, calls)() == accepted
    assert digits.get().tolist() == expected
