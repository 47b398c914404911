"""`IOBinding`: inputs and outputs that are named once, and used by many runs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphir.compat.onnxruntime.values import OrtValue, check_device, numpy_type

if TYPE_CHECKING:
    from graphir.compat.onnxruntime.options import RunOptions
    from graphir.compat.onnxruntime.session import InferenceSession


class IOBinding:
    """Bound memory is read and written where it lies, at each run."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self._inputs[name] = _at_address(name, buffer_ptr, element_type, shape)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError(f"the memory for {name!r} needs an element_type and a shape")
        else:
            self._outputs[name] = _at_address(name, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """The host has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The host has nothing to wait for."""

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise RuntimeError("no output is bound; call bind_output() for those that are wanted")
        out = {name: y.numpy() for name, y in self._outputs.items() if y is not None}
        results = self._session._run(list(self._outputs), self._inputs, run_options, out or None)
        self._results = [*map(OrtValue, results)]


def _at_address(
    name: str, address: int, element_type: DTypeLike | int, shape: Sequence[int]
) -> OrtValue:
    dtype = numpy_type(element_type)
    if not (size := math.prod(shape) * dtype.itemsize):
        return OrtValue(np.empty(shape, dtype))
    if not address:
        raise ValueError(f"the memory for {name!r} is a null pointer")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return OrtValue(np.ndarray(shape, dtype, memory))
