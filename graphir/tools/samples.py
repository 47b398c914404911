"""Shapes and made-up values for inputs that the user does not supply."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from graphir.errors import InputError
from graphir.limits import check_tensor
from graphir.tensor import Array, Shape, TensorInfo

IMAGE_SIDE = 320
SEQUENCE_LENGTH = 128


class HasInputs(Protocol):
    """A Model or a Template."""

    inputs: dict[str, TensorInfo]
    size_names: dict[str, tuple[str | None, ...]]


def parse_shape(text: str) -> tuple[str, Shape]:
    """The name (empty if there is none) and the sizes in "NAME=1,3,224,224" or "length=128"."""
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"\d{1,9}( *[,x] *\d{1,9})*", sizes):
        raise ValueError(f"{text!r} is not a shape; write it like image=1,3,224,224 or length=128")
    return name, tuple(map(int, re.split("[,x]", sizes)))


def by_input(shapes: Mapping[str, Shape], model: HasInputs) -> dict[str, Shape]:
    """Where a name is that of an open size, it gives way to the inputs that have that size.

    Their other open sizes are None.
    """
    axes: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for name, info in model.inputs.items():
        named = model.size_names.get(name) or [None] * info.rank
        for axis, (size, its) in enumerate(zip(info.shape, named, strict=False)):
            if size is None:
                axes[its or f"{name}.{axis}"].append((name, axis))
    sizes = {name: shape[0] for name, shape in shapes.items() if name in axes and len(shape) == 1}
    first = next(iter(model.inputs), "")
    settled = {name or first: list(shape) for name, shape in shapes.items() if name not in sizes}
    for name in settled.keys() - model.inputs.keys() if axes else ():
        raise InputError(
            f"the model has no input and no open size called {name!r}; its inputs are "
            f"{list(model.inputs)}, and its open sizes, each one number, {list(axes)}"
        )
    for name, size in sizes.items():
        for owner, axis in axes[name]:
            shape = settled.setdefault(owner, list(model.inputs[owner].shape))
            if axis >= len(shape) or shape[axis] not in (None, size):
                raise InputError(f"size {name!r} is {size}, but input {owner!r} is {tuple(shape)}")
            shape[axis] = size
    return {name: tuple(shape) for name, shape in settled.items()}


def with_shapes(
    inputs: Mapping[str, TensorInfo], shapes: Mapping[str, Shape]
) -> dict[str, TensorInfo]:
    """The inputs, with `shapes` filling open sizes. An empty name stands for the first input."""
    settled = dict(inputs)
    for given, shape in shapes.items():
        name = given or next(iter(inputs), "")
        info = input_named(name, inputs)
        if not info.admits(shape):
            raise InputError(f"shape {shape} does not fit input {name!r}, which is {info}")
        settled[name] = info.with_shape(shape)
        check_tensor(info.with_shape(1 if size is None else size for size in shape))
    return settled


def with_shapes_alike(
    inputs: Mapping[str, TensorInfo], shapes: Mapping[str, Shape]
) -> dict[str, TensorInfo]:
    """The same, and an input with no shape follows one that is declared alike, as a mask does."""
    settled = with_shapes(inputs, shapes)
    alike = {inputs[name].shape: info.shape for name, info in settled.items() if info.is_static}
    return {name: x.with_shape(alike.get(x.shape, x.shape)) for name, x in settled.items()}


def input_named(name: str, inputs: Mapping[str, TensorInfo]) -> TensorInfo:
    if name not in inputs:
        raise InputError(f"the model has no input called {name!r}; its inputs are {list(inputs)}")
    return inputs[name]


def made_up(inputs: Mapping[str, TensorInfo]) -> dict[str, Array]:
    """Seeded values for each input, with a guess for each open size."""
    rng = np.random.default_rng(0)
    arrays = {}
    for name, info in inputs.items():
        shape = [_guess(info, axis) if n is None else n for axis, n in enumerate(info.shape)]
        try:
            arrays[name] = _values(rng, info.with_shape(shape))
        except (MemoryError, ValueError):
            raise InputError(f"input {name!r} of shape {shape} does not fit in memory") from None
    return arrays


def _guess(info: TensorInfo, axis: int) -> int:
    # A recurrent state such as [2, ?, 128] has its batch in second place.
    if axis == 0 or (axis == 1 and info.shape[0] not in (None, 1)):
        return 1
    if info.rank != 4:
        return SEQUENCE_LENGTH
    return 3 if axis == 1 and set(info.shape[1:]) == {None} else IMAGE_SIDE


def _values(rng: np.random.Generator, info: TensorInfo) -> Array:
    dtype = info.dtype.numpy
    if info.dtype.is_float:
        return rng.random(info.shape, np.float32).astype(dtype, copy=False)
    if info.quantization or (info.dtype.is_integer and dtype.itemsize == 1):
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, info.shape, dtype, endpoint=True)
    # Wide integers are indices, lengths or masks, and 1 is nearly always a valid one.
    return np.ones(info.shape, dtype)
