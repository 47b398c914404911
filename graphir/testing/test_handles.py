"""The contract of tensor handles, for each memory that a backend lists."""

from collections.abc import Sequence

import numpy as np
import pytest

from graphir.backends import TensorHandleFactory, get_backend
from graphir.tensor import Array, DType, Shape, TensorInfo
from graphir.testing.assertions import assert_close

Memories = Sequence[TensorHandleFactory]
_INFO = TensorInfo((3, 5))


@pytest.fixture
def memories(backend: str) -> Memories:
    return get_backend(backend).handle_factories()


def _numbers(info: TensorInfo = _INFO, start: int = 0) -> Array:
    return (np.arange(start, start + info.size) % 100).reshape(info.shape).astype(info.dtype)


def _assert_same(actual: Array, expected: Array) -> None:
    assert_close(actual, expected, tolerance=0)


def test_memories_are_named_and_stay_the_same_objects(backend: str) -> None:
    instance = get_backend(backend)
    memories = list(instance.handle_factories())

    assert memories, "a backend lists at least one memory"
    assert memories == list(instance.handle_factories()), "make each factory once, and keep it"
    assert all(memory.name and memory.alignment > 0 for memory in memories)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 1, 7)], ids=str)
def test_what_is_copied_in_comes_out(memories: Memories, shape: Shape) -> None:
    for memory in memories:
        for info in (TensorInfo(shape, dtype) for dtype in DType):
            handle = memory.allocate(info)
            handle.copy_in(_numbers(info, 1))

            assert handle.info == info
            _assert_same(handle.copy_out(), _numbers(info, 1))


def test_copy_in_takes_strided_and_read_only_arrays(memories: Memories) -> None:
    for memory in memories:
        handle = memory.allocate(_INFO)
        for array in (np.asfortranarray(_numbers()), np.broadcast_to(_numbers()[0], _INFO.shape)):
            handle.copy_in(array)

            _assert_same(handle.copy_out(), array)


def test_copies_and_allocations_share_no_memory(memories: Memories) -> None:
    for memory in memories:
        handle, other, given = memory.allocate(_INFO), memory.allocate(_INFO), _numbers()
        handle.copy_in(given)

        given += 1
        other.copy_in(given)
        handle.copy_out().fill(-1)

        _assert_same(handle.copy_out(), _numbers())


def test_a_mapped_array_reads_and_writes_the_tensor(memories: Memories) -> None:
    for memory in memories:
        handle = memory.allocate(_INFO)
        handle.copy_in(_numbers())

        with handle.map() as array:
            array += 1

        _assert_same(handle.copy_out(), _numbers(start=1))


def test_a_sub_tensor_is_a_window_on_its_parent(memories: Memories) -> None:
    for memory in memories:
        offset, whole = 2 * memory.alignment, TensorInfo((2 * memory.alignment + 99,), "uint8")
        parent, expected = memory.allocate(whole), _numbers(whole)
        middle = parent.sub_tensor(offset // 2, whole.with_shape([offset // 2 + 99]))
        part = middle.sub_tensor(offset // 2, _INFO)
        parent.copy_in(expected)
        window = expected[offset : offset + _INFO.nbytes].view(np.float32).reshape(_INFO.shape)
        _assert_same(part.copy_out(), window)

        part.copy_in(_numbers())

        window[...] = _numbers()
        _assert_same(parent.copy_out(), expected)


def test_an_import_shares_the_array_or_is_refused(memories: Memories) -> None:
    for memory in memories:
        for array in (_numbers(), np.asfortranarray(_numbers())):
            if (handle := memory.import_array(array, _INFO)) is not None:
                _assert_same(handle.copy_out(), _numbers())
                handle.copy_in(_numbers(start=1))

                _assert_same(array, _numbers(start=1))
