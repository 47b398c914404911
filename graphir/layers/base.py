"""What every layer is, and the checks that layers share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, get_args

import attrs
import numpy.typing as npt

from graphir.errors import GraphError, ShapeError
from graphir.layers.wiring import Wire
from graphir.sizes import Dim, at_least, plainest, same
from graphir.sizes.conditions import is_single, stretches
from graphir.tensor import DType, Quantization, Shape, TensorInfo

Rounding: TypeAlias = Literal["fixed_point", "half_even"]
Validator: TypeAlias = Callable[[Any, "attrs.Attribute[Any]", Any], None]


def one_of(choices: Any) -> Validator:
    """A validator for a field whose type is the Literal `choices`."""

    def check(_: object, field: attrs.Attribute[Any], value: object) -> None:
        if not isinstance(value, str | None) or value not in get_args(choices):
            raise GraphError(f"{field.name} is one of {get_args(choices)}, not {value!r}")

    return check


def element_type(dtype: npt.DTypeLike) -> DType:
    """A converter for a field. Type checkers cannot follow `DType.of` in that role."""
    return DType.of(dtype)


def positive(_: object, field: attrs.Attribute[Any], value: float | Sequence[float]) -> None:
    """A validator for a number, or a tuple of numbers."""
    numbers = value if isinstance(value, Sequence) else [value]
    if not all(at_least(n, 1) if isinstance(n, Dim) else n > 0 for n in numbers):
        raise GraphError(f"{field.name} must be positive, not {value}")


@attrs.frozen(kw_only=True)
class Layer:
    """An operation's parameters, and the rule that gives its outputs' types.

    A layer is an immutable value that knows no graph and no backend. Axes count from the
    front, and spatial layers are channels-last.
    """

    def infer(self, *inputs: Any, **_: Any) -> tuple[TensorInfo, ...]:
        """The outputs' TensorInfo from the inputs', or a ShapeError that says what is amiss.

        A subclass names one parameter for each input.
        """
        raise NotImplementedError

    def decompose(self, *inputs: Any, **_: Any) -> Wire | Sequence[Wire] | None:
        """The same result from simpler layers, added to the inputs' graph; None if there is none.

        It is tried for a backend that declines the layer itself. A subclass names one Value for
        each input. In a layer of your own, quantized inputs arrive as float32, and the results
        are quantized as `infer` says.
        """
        return None

    @property
    def kind(self) -> str:
        """A short name for messages, such as `Conv` or `tanh`."""
        return str(getattr(self, "function", type(self).__name__))


@attrs.frozen(kw_only=True)
class Movement(Layer):
    """A layer that only picks and places elements, so it works on any type's raw codes."""


@attrs.frozen(kw_only=True)
class Arithmetic(Layer):
    """A layer that computes with the real values of its inputs, quantized or not.

    On quantized tensors, `quantization` is the output's (by default the first input's), and
    `rounding` says how its codes are reached: "fixed_point" is TFLite's integer arithmetic,
    and "half_even" rounds the real result once, as ONNX does.
    """

    quantization: Quantization | None = None
    rounding: Rounding = attrs.field(default="fixed_point", validator=one_of(Rounding))

    def result(self, like: TensorInfo, shape: Sequence[int]) -> tuple[TensorInfo]:
        """The one output: of `like`'s type, in this layer's quantization."""
        if self.quantization is not None and like.quantization is None:
            raise ShapeError(f"has an output quantization, but its input is plain {like.dtype}")
        return (TensorInfo(shape, like.dtype, self.quantization or like.quantization),)


def check_real(*infos: TensorInfo) -> None:
    for info in infos:
        if not info.dtype.is_float and info.quantization is None:
            raise ShapeError(f"takes floating-point or quantized tensors, not {info}")


def check_numbers(x: TensorInfo) -> None:
    if x.dtype is DType.BOOL:
        raise ShapeError(f"takes numbers, not {x}")


def check_same_type(first: TensorInfo, *others: TensorInfo) -> None:
    for other in others:
        same_kind = (other.quantization is None) == (first.quantization is None)
        if other.dtype is not first.dtype or not same_kind:
            raise ShapeError(f"inputs {first} and {other} differ in type; cast one of them")


def check_axes(x: TensorInfo, *axes: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.rank for axis in axes):
        raise ShapeError(f"axes {axes} are not distinct axes, from 0 up, of shape {x.shape}")


def check_each_axis(x: TensorInfo, **fields: tuple[object, ...]) -> None:
    for name, values in fields.items():
        if len(values) != x.rank:
            raise ShapeError(f"{name} {values} must have an entry for each axis of {x.shape}")


def check_fits(shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or not all(stretches(n, wanted) for n, wanted in pairs):
        raise ShapeError(f"cannot broadcast {shape} to {target}")


def check_one_scale(x: TensorInfo) -> None:
    """For a layer that would move raw codes away from their channel's scale."""
    if x.quantization is not None and x.quantization.axis is not None:
        raise ShapeError(f"cannot rearrange {x}; dequantize it first")


def check_weights(x: TensorInfo, w: TensorInfo, bias: TensorInfo | None, channels: int) -> None:
    """Checks the types of a product's operands, and the shape of its bias."""
    check_numbers(x)
    if bias is not None and not (bias.rank == 1 and same(bias.size, channels)):
        raise ShapeError(f"bias has shape {bias.shape}, but there are {channels} output channels")
    if x.quantization is None:
        check_same_type(x, w, *([] if bias is None else [bias]))
    elif w.quantization is None:
        raise ShapeError(f"a quantized input needs quantized weights, not {w}")
    elif bias is not None and bias.dtype not in (DType.INT32, DType.INT64):
        raise ShapeError(f"a quantized input needs an int32 or int64 bias, not {bias}")


def broadcast_shapes(*shapes: Shape) -> Shape:
    """An open size is taken to be its partner's. A call at which it is 1 gets another program."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        others = set(sizes) - {1}
        size = next(iter(others), 1)
        if len(others) > 1:
            size = plainest([each for each in others if not is_single(each)] or others)
        if len(others) > 1 and not all(stretches(other, size) for other in others):
            raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(size)
    return tuple(result)
