"""Stands in for a vendor's library, by simulating its chip. It knows nothing of graphir."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

WEIGHT_BYTES = 1 << 20
"""One network's weights must fit in the chip's own memory."""

OPERATIONS: dict[str, Callable[..., Any]] = {
    "FullyConnected": lambda x, w, bias=0: x @ w.T + bias,
    "Clip": np.clip,
    "add": np.add,
    "mul": np.multiply,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}


class Buffer:
    """Device memory, which the host reaches only by transfers."""

    def __init__(self, size: int) -> None:
        self._bytes = bytearray(size)

    def upload(self, offset: int, data: bytes) -> None:
        self._bytes[offset : offset + len(data)] = data

    def download(self, offset: int, size: int) -> bytes:
        return bytes(memoryview(self._bytes)[offset : offset + size])


class Command(NamedTuple):
    """Computes one float32 tensor from others. Tensors go by numbers."""

    operation: str
    operands: Sequence[int]
    result: int
    settings: Sequence[float] = ()


@dataclass(frozen=True)
class Network:
    """Commands and weights, loaded once. Inner tensors never leave the chip."""

    commands: Sequence[Command]
    weights: Mapping[int, np.ndarray]
    inputs: Mapping[int, tuple[int, ...]]
    outputs: Sequence[int]

    def run(
        self, sources: Sequence[tuple[Buffer, int]], targets: Sequence[tuple[Buffer, int]]
    ) -> None:
        """Each input and output is at an offset in a buffer."""
        tensors = dict(self.weights)
        for (number, shape), (buffer, offset) in zip(self.inputs.items(), sources, strict=True):
            data = buffer.download(offset, 4 * int(np.prod(shape)))
            tensors[number] = np.frombuffer(data, np.float32).reshape(shape)
        with np.errstate(all="ignore"):
            for operation, operands, result, settings in self.commands:
                tensors[result] = OPERATIONS[operation](*(tensors[n] for n in operands), *settings)
        for number, (buffer, offset) in zip(self.outputs, targets, strict=True):
            buffer.upload(offset, tensors[number].tobytes())
