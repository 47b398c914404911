"""A backend that owns its memory and takes whole sub-graphs, as one for an NPU would."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import npu_driver
import numpy as np

import graphir as gi
from graphir.backends import (
    Backend,
    HandBack,
    Handles,
    Options,
    Partition,
    Step,
    TensorHandle,
    TensorHandleFactory,
    Workload,
)
from graphir.layers import Clip, Layer


class NpuHandle(TensorHandle):
    def __init__(self, buffer: npu_driver.Buffer, offset: int, info: gi.TensorInfo) -> None:
        self.buffer, self.offset, self.info = buffer, offset, info

    def copy_in(self, array: np.ndarray) -> None:
        self.buffer.upload(self.offset, array.tobytes())

    def copy_out(self) -> np.ndarray:
        data = bytearray(self.buffer.download(self.offset, self.info.nbytes))
        return np.frombuffer(data, self.info.dtype.numpy).reshape(self.info.shape)

    @contextmanager
    def map(self) -> Iterator[np.ndarray]:
        yield (array := self.copy_out())
        self.copy_in(array)

    def sub_tensor(self, offset: int, info: gi.TensorInfo) -> "NpuHandle":
        return NpuHandle(self.buffer, self.offset + offset, info)


class NpuMemory(TensorHandleFactory):
    """graphir plans one arena in it, and adds the copies to and from other backends."""

    name = "npu"
    alignment = 128

    def allocate(self, info: gi.TensorInfo) -> NpuHandle:
        return NpuHandle(npu_driver.Buffer(info.nbytes), 0, info)


MEMORY = NpuMemory()


class NpuBackend(Backend):
    name = "npu"

    def why_not(self, node: gi.Node[Layer]) -> str | None:
        if node.layer.kind not in npu_driver.OPERATIONS:
            return f"runs {', '.join(npu_driver.OPERATIONS)}; not {node.layer.kind}"
        if (dtype := node.inputs[0].info.dtype) != "float32":
            return f"takes float32, not {dtype}"
        return None

    def handle_factories(self) -> list[TensorHandleFactory]:
        return [MEMORY]

    def compile(self, partition: Partition, options: Options) -> list[Step]:
        network = translate(partition)

        def create(handles: Handles) -> Workload:
            return lambda: network.run(places(handles.inputs), places(handles.outputs))

        return [Step(inputs=partition.inputs, outputs=partition.outputs, create=create)]


def translate(partition: Partition) -> npu_driver.Network:
    values = (value for node in partition.nodes for value in (*node.inputs, *node.outputs))
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    weights: dict[int, np.ndarray] = {}
    commands = []
    for node in partition.nodes:
        weights |= {numbers[x]: x.constant for x in node.inputs if x.constant is not None}
        # Whether a layer fits depends on the others, so `why_not` could not have known.
        if (size := sum(w.nbytes for w in weights.values())) > npu_driver.WEIGHT_BYTES:
            reason = f"holds {npu_driver.WEIGHT_BYTES:,} bytes of weights, not {size:,}"
            raise HandBack({node: reason})
        layer, operands = node.layer, [numbers[x] for x in node.inputs]
        settings = (layer.low, layer.high) if isinstance(layer, Clip) else ()
        commands.append(npu_driver.Command(layer.kind, operands, numbers[node.output], settings))
    inputs = {numbers[x]: x.shape for x in partition.inputs}
    return npu_driver.Network(commands, weights, inputs, [numbers[y] for y in partition.outputs])


def places(handles: Sequence[TensorHandle]) -> list[tuple[npu_driver.Buffer, int]]:
    return [(each.buffer, each.offset) for each in handles if isinstance(each, NpuHandle)]
