"""A model of one ONNX operator, with seeded data."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphir.tensor import Array

GROWTH = 10


@attrs.frozen
class Fed:
    """An input of the model. Any other operand is a constant."""

    data: Array


class Data:
    """Makes operands in the type that is being raced."""

    def __init__(self, dtype: str) -> None:
        self.dtype = np.dtype(dtype)
        self._rng = np.random.default_rng(0)

    def weights(self, *shape: int, dtype: str | None = None) -> Array:
        """Floats lie in (0, 1), and integers in [1, 100), where every function is defined."""
        kind, numbers = np.dtype(dtype or self.dtype), self._rng.random(shape, np.float32)
        if kind.kind == "b":
            return numbers < 0.5
        return (numbers * 0.98 + 0.01 if kind.kind == "f" else numbers * 99 + 1).astype(kind)

    def signed(self, *shape: int) -> Array:
        """Weights whose sums stay small."""
        return np.asarray((self.weights(*shape) - 0.5) / shape[-1] ** 0.5, self.dtype)

    def fed(self, *shape: int, dtype: str | None = None) -> Fed:
        return Fed(self.weights(*shape, dtype=dtype))

    def indices(self, limit: int, *shape: int) -> Fed:
        return Fed(self._rng.integers(0, limit, shape))

    def number(self, value: float) -> Array:
        return np.array(value, self.dtype)


class Call:
    """An operator's operands and attributes. None is an omitted operand."""

    def __init__(self, *operands: Any, outputs: int = 1, **attributes: Any) -> None:
        self.operands, self.outputs, self.attributes = operands, outputs, attributes


@attrs.frozen
class Case:
    """`make` takes a Data, and then each dimension, whose default is its usual size."""

    name: str
    """It starts with the operator's."""
    types: Sequence[str]
    make: Callable[..., Call]
    opset: int = 21

    def sizes(self) -> Iterator[dict[str, int]]:
        """No change, and then each dimension grown in turn."""
        yield {}
        _, *dimensions = inspect.signature(self.make).parameters.values()
        yield from ({each.name: each.default * GROWTH} for each in dimensions)

    def model(self, dtype: str, sizes: Mapping[str, int]) -> tuple[bytes, dict[str, Array]]:
        call = self.make(Data(dtype), **sizes)
        operands = {f"x{at}": x for at, x in enumerate(call.operands)}
        feeds = {name: x.data for name, x in operands.items() if isinstance(x, Fed)}
        names = ["" if x is None else name for name, x in operands.items()]
        results = [f"y{at}" for at in range(call.outputs)]
        domain, _, operator = self.name.split()[0].rpartition(".")
        graph = helper.make_graph(
            [helper.make_node(operator, names, results, domain=domain, **call.attributes)],
            self.name,
            [_port(name, x) for name, x in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in results],
            [
                numpy_helper.from_array(np.asarray(operands[name]), name)
                for name in names
                if name and name not in feeds
            ],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return model.SerializeToString(), feeds


def _port(name: str, x: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
