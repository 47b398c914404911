"""Memory that the caller owns, bound to a model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphir.backends import HOST_MEMORY, TensorHandle, TensorHandleFactory
from graphir.backends.handles import HostHandle
from graphir.errors import InputError
from graphir.tensor import Array, TensorInfo


class CallerBuffer(NamedTuple):
    """A caller's object, and a handle on it in the memory where it lies."""

    owner: Any
    factory: TensorHandleFactory
    handle: TensorHandle


def is_foreign(given: Any) -> bool:
    """Whether this is a tensor that numpy cannot read, such as an array on a device."""
    is_tensor = hasattr(given, "shape") and hasattr(given, "dtype")
    return is_tensor and not (hasattr(given, "__array__") or hasattr(given, "__array_interface__"))


def bind(
    role: str, given: Any, info: TensorInfo, factories: Sequence[TensorHandleFactory]
) -> CallerBuffer:
    """Nothing can be converted in place, so the type and shape must be just right."""
    if not (isinstance(given, np.ndarray) or is_foreign(given)):
        raise InputError(f"{role} must be an array of {info}, not a {type(given).__name__}")
    shape = tuple(given.shape)
    if given.dtype != info.dtype.numpy or not info.admits(shape):
        raise InputError(f"{role} is {given.dtype}{list(shape)}, but must be {info}")
    info = info if info.shape == shape else info.with_shape(shape)
    if isinstance(given, np.ndarray):
        if not given.flags.writeable:
            raise InputError(f"{role} is read-only; pass an array that can be written to")
        return CallerBuffer(given, HOST_MEMORY, HostHandle(given, info))
    for factory in factories:
        if (handle := factory.import_buffer(given, info)) is not None:
            return CallerBuffer(given, factory, handle)
    raise InputError(
        f"{role} is a {type(given).__module__}.{type(given).__name__}, which none of the model's "
        f"memories {[each.name for each in factories]} can use; pass a numpy array, or a "
        "contiguous array on a device of one of its backends"
    )


def kept_apart(
    inputs: Sequence[Array | CallerBuffer], targets: Mapping[str, CallerBuffer]
) -> list[Array | CallerBuffer]:
    """The inputs, with a copy in place of each one that an output would overwrite."""
    seen: dict[str, CallerBuffer] = {}
    for name, target in targets.items():
        for other, earlier in seen.items():
            if _overlap(earlier, target):
                raise InputError(f"out[{other!r}] and out[{name!r}] overlap; give each its own")
        seen[name] = target
    return [_copy(x) if any(_overlap(x, y) for y in targets.values()) else x for x in inputs]


def _overlap(x: Array | CallerBuffer, y: CallerBuffer) -> bool:
    owner = x.owner if isinstance(x, CallerBuffer) else x
    if isinstance(owner, np.ndarray) and isinstance(y.owner, np.ndarray):
        return np.shares_memory(owner, y.owner)
    is_beside = (
        isinstance(x, CallerBuffer) and x.factory is y.factory and x.handle.overlaps(y.handle)
    )
    return owner is y.owner or is_beside


def _copy(x: Array | CallerBuffer) -> Array:
    return x.handle.copy_out() if isinstance(x, CallerBuffer) else x.copy()
