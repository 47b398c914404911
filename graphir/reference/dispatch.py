"""Finds a layer's numpy kernel, and runs it on tensors of any type."""

import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from graphir.layers import Arithmetic, Custom, Layer
from graphir.reference.codes import dequantize, quantize
from graphir.reference.custom import brings_kernel, custom_results
from graphir.tensor import Array, DType, TensorInfo

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_REAL_KERNELS: dict[type[Layer], Callable[..., Any]] = {}
_STORED_KERNELS: dict[type[Layer], Callable[..., Any]] = {}


@attrs.frozen
class StoredTensor:
    """Stored numbers, with the description that gives them meaning."""

    data: Array
    info: TensorInfo

    @property
    def real(self) -> Array:
        """The values that the numbers stand for. Half precision is widened to float32."""
        if self.info.quantization is not None:
            return dequantize(self.data, self.info.quantization)
        if self.info.dtype in (DType.FLOAT16, DType.BFLOAT16):
            return self.data.astype(np.float32)
        return self.data


def ref_kernel(kernel: Kernel) -> Kernel:
    """Registers `kernel(layer: SomeLayer, *arrays)` as the definition of that layer.

    It sees real values, and returns an array or a tuple of them, which is then stored in each
    output's type.
    """
    _register(_REAL_KERNELS, kernel)
    return kernel


def stored_kernel(kernel: Kernel) -> Kernel:
    """Registers `kernel(layer: SomeLayer, *tensors: StoredTensor)`, which works on stored numbers.

    It is asked first, and returns None to leave the layer to its `ref_kernel`.
    """
    _register(_STORED_KERNELS, kernel)
    return kernel


def _register(table: dict[type[Layer], Callable[..., Any]], kernel: Callable[..., Any]) -> None:
    annotation = typing.get_type_hints(kernel)[kernel.__code__.co_varnames[0]]
    for kind in typing.get_args(annotation) or [annotation]:
        table[kind] = kernel


def has_kernel(layer: Layer) -> bool:
    return type(layer) in _REAL_KERNELS or type(layer) in _STORED_KERNELS or brings_kernel(layer)


def compute(
    layer: Layer, inputs: Sequence[StoredTensor], outputs: Sequence[TensorInfo]
) -> list[Array]:
    """The stored numbers of each output. They may be views of the inputs."""
    if not any(info.size for info in outputs):
        return [np.empty(info.shape, info.dtype) for info in outputs]
    with np.errstate(all="ignore"):
        stored = _STORED_KERNELS.get(type(layer))
        if stored is not None and (result := stored(layer, *inputs)) is not None:
            pairs = zip(_as_tuple(result), outputs, strict=True)
            return [np.asarray(y).astype(info.dtype, copy=False) for y, info in pairs]
        if isinstance(layer, Custom):
            result = custom_results(layer, [x.real for x in inputs], outputs)
        else:
            result = _REAL_KERNELS[type(layer)](layer, *(x.real for x in inputs))
        pairs = zip(_as_tuple(result), outputs, strict=True)
        return [_store(layer, np.asarray(y), info) for y, info in pairs]


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _store(layer: Layer, real: Array, info: TensorInfo) -> Array:
    if info.quantization is None:
        return real.astype(info.dtype, copy=False)
    return quantize(real, info, layer.rounding if isinstance(layer, Arithmetic) else "half_even")
