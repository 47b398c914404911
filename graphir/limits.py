"""The largest graphs that graphir takes. They are far above what real models need.

A damaged or hostile file can describe far more work than its size suggests, so these are checked
before anything is allocated or compiled. `docs/limits.md` lists them.
"""

import math

from graphir.errors import UnsupportedError
from graphir.sizes import is_open
from graphir.tensor import Shape, TensorInfo

MOST_LAYERS = 500_000
DEEPEST_NESTING = 64
MOST_AXES = 32
LONGEST_AXIS = 2**31 - 1
"""Kernels keep positions along an axis in tables of int32."""
LARGEST_TENSOR_BYTES = 1 << 34
LONGEST_STEP = 1 << 24
"""Of a window, a stride, a dilation or a padding: a tile's worth of them must fit in an int32."""
MOST_MADE_ELEMENTS = 1 << 27
"""Of the constants that graphir works out, where a file only says how."""
MOST_STEPS_COLLECTED = 1 << 24
"""Of a loop that stacks a result from each."""
LARGEST_DECIDING_INPUT = 1 << 16
"""A model is compiled anew for each value of an input that decides its layers, which makes sense
for axes and small weights, but not for data."""

_FREE_PADDED_ELEMENTS = 1 << 26
_MOST_GROWTH_BY_PADDING = 64


def check_tensor(info: TensorInfo) -> None:
    if info.rank > MOST_AXES:
        raise UnsupportedError(f"a tensor has {info.rank} axes; the limit is {MOST_AXES}")
    # Each call checks the open sizes.
    known = tuple(size for size in info.shape if size is not None and not is_open(size))
    advice = "check the file and the input shapes"
    if _elements(known) * info.dtype.itemsize > LARGEST_TENSOR_BYTES:
        limit = f"{LARGEST_TENSOR_BYTES >> 30} GiB"
        raise UnsupportedError(f"tensor {info} is over the limit of {limit}; {advice}")
    if max(known, default=0) > LONGEST_AXIS:
        raise UnsupportedError(f"{info} has an axis over the limit of {LONGEST_AXIS:,}; {advice}")


def check_layer_count(count: int) -> None:
    if count > MOST_LAYERS:
        raise UnsupportedError(f"the model's layers add up to over the limit of {MOST_LAYERS:,}")


def check_nesting(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise UnsupportedError(f"functions and branches nest over {DEEPEST_NESTING} deep")


def check_made(what: str, *shape: int) -> None:
    """For a constant that is about to be worked out."""
    if _elements(shape) > MOST_MADE_ELEMENTS:
        raise UnsupportedError(
            f"{what} of shape {shape} would be over the limit of {MOST_MADE_ELEMENTS:,} elements"
        )


def check_list(name: str, info: TensorInfo) -> None:
    """For a tensor that holds sizes or axes. The longest has one for each part of a split."""
    if info.size > MOST_LAYERS:
        raise UnsupportedError(f"{name!r} lists {info.size:,} sizes; the limit is {MOST_LAYERS:,}")


def check_padded(image: Shape, padded: Shape) -> None:
    """Some kernels write the padding out, and most of them visit it."""
    if is_open(*padded):
        return
    if _elements(padded) > max(_FREE_PADDED_ELEMENTS, _MOST_GROWTH_BY_PADDING * _elements(image)):
        raise UnsupportedError(
            f"padding to {padded} dwarfs an image of {image}; the limit is "
            f"{_MOST_GROWTH_BY_PADDING} times its size, or {_FREE_PADDED_ELEMENTS:,} elements"
        )


def _elements(shape: Shape) -> int:
    """An empty tensor's other axes still cost loops and tables."""
    return math.prod(filter(None, shape))
