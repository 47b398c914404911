import gc

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools
import pytest

import graphir as gi
from graphir.backends.cl.memory import DeviceMemory, device_errors
from graphir.backends.handles import importable_array

FLOATS = gi.TensorInfo((32,))


@pytest.fixture
def memory(backend):
    return DeviceMemory(backend.queue)


@pytest.mark.parametrize("dtype", list(gi.DType))
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_every_type_goes_in_and_out(memory, dtype, shape):
    info = gi.TensorInfo(shape, dtype)
    data = (np.arange(info.size) + 1).reshape(shape[::-1]).astype(dtype).T
    handle = memory.allocate(gi.TensorInfo((1024,), "uint8")).sub_tensor(256, info)

    handle.copy_in(data)
    with handle.map() as mapped:
        assert (mapped.shape, mapped.tobytes()) == (shape, data.tobytes())
        mapped[...] = 0

    assert handle.copy_out().tobytes() == bytes(info.nbytes)


def test_only_aligned_host_arrays_are_imported(backend, memory):
    if backend.queue.device.type != cl.device_type.CPU:
        pytest.skip("only a CPU shares the host's memory")
    block = importable_array(gi.TensorInfo((64,)))
    assert memory.import_array(block[1:33], FLOATS) is None
    assert memory.import_array(block[::2], FLOATS) is None

    handle = memory.import_array(block[:32], FLOATS)
    handle.copy_in(np.full(32, 7, np.float32))
    handle.wait()

    assert block[:32].tolist() == [7] * 32


def test_pyopencl_arrays_are_imported_in_place(backend, memory):
    whole = pyopencl.array.to_device(backend.queue, np.arange(96, dtype=np.float32))
    first, second, third = (memory.import_buffer(whole[n : n + 32], FLOATS) for n in (0, 16, 32))
    part = whole.data.get_sub_region(0, 128)
    alias = pyopencl.array.Array(backend.queue, (32,), np.float32, data=part)

    assert third.copy_out().tolist() == list(range(32, 64))
    assert first.overlaps(second) and not first.overlaps(third)
    assert first.overlaps(memory.import_buffer(alias, FLOATS))


def test_an_array_from_a_memory_pool_is_imported(backend, memory):
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(backend.queue))
    array = pyopencl.array.to_device(backend.queue, np.ones(32, np.float32), allocator=pool)
    handle = memory.import_buffer(array, FLOATS)
    assert handle.copy_out().tolist() == [1] * 32 and handle.overlaps(handle)


def test_a_pyopencl_array_that_does_not_fit_says_why(backend, memory):
    ours = pyopencl.array.empty(backend.queue, 64, np.float32)
    elsewhere = cl.CommandQueue(cl.Context([backend.queue.device]))
    theirs = pyopencl.array.empty(elsewhere, 32, np.float32)
    for array, cause in ((ours[1:33], "offset 4"), (ours[::2], "strides"), (theirs, "context")):
        with pytest.raises(gi.InputError, match=cause):
            memory.import_buffer(array, FLOATS)


def test_a_full_device_says_so_until_memory_is_freed(memory):
    memory.capacity = 200
    part = memory.allocate(FLOATS).sub_tensor(0, gi.TensorInfo((1,)))
    with pytest.raises(gi.BackendError, match=r"out of OpenCL device memory: 128 more.*128 in use"):
        memory.allocate(FLOATS)

    del part
    gc.collect()

    assert memory.allocate(FLOATS).info == FLOATS


def test_a_model_too_large_for_the_device_is_a_clear_error(backend, monkeypatch):
    b = gi.GraphBuilder()
    b.output("y", b.softmax(b.relu(b.input("x", (64, 64), "float32"))))
    monkeypatch.setattr(backend.handle_factories()[0], "largest_buffer", 10_000)
    with pytest.raises(gi.BackendError, match=r"out of OpenCL device memory.*smaller batch"):
        gi.compile(b.build(), [backend])(np.ones((64, 64), np.float32))


def test_the_drivers_own_refusal_is_a_backend_error(backend):
    with pytest.raises(gi.BackendError, match="while testing"), device_errors("testing"):
        cl.Buffer(backend.queue.context, cl.mem_flags.READ_WRITE, 0)
