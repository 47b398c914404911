"""Small models, and backends that count what the run time asks of them."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphir as gi
from graphir.backends import Backend, TensorHandle, TensorHandleFactory, get_backend


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def graph_of(function, *shapes):
    """`function(builder, x, ...)` as a graph with the inputs x, x1, ... and the output y."""
    b = gi.GraphBuilder()
    inputs = [b.input(f"x{at or ''}", shape) for at, shape in enumerate(shapes)]
    b.output("y", function(b, *inputs))
    return b.build()


def small_network(size=8, channels=8):
    def layers(b, x):
        first, second = (noise(channels, 3, 3, channels, seed=n) * 0.1 for n in (1, 2))
        y = b.relu(b.conv2d(x, first, padding="same", name="first"), name="relu")
        return b.conv2d(y, second, padding="same", name="second")

    return graph_of(layers, (1, size, size, channels))


def running_total(shape=(2,)):
    b = gi.GraphBuilder()
    total = b.state("total", np.zeros(shape, np.float32))
    b.update_state(total, y := total + b.input("x", shape))
    b.output("y", y)
    return b.build()


def onnx_file(folder, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> main {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path := folder / "model.onnx")
    return path


def cl_backend():
    try:
        return get_backend("cl")
    except gi.BackendError as error:
        pytest.skip(f"needs OpenCL: {error}")


class PrivateHandle(TensorHandle):
    def __init__(self, memory, array, info):
        self.memory, self.array, self.info = memory, array, info

    def map(self):
        return nullcontext(self.array)

    def sub_tensor(self, offset, info):
        assert offset % self.memory.alignment == 0
        part = self.array.reshape(-1).view(np.uint8)[offset : offset + info.nbytes]
        return PrivateHandle(self.memory, part.view(info.dtype.numpy).reshape(info.shape), info)

    def copy_in(self, array):
        self.memory.copies["in"] += 1
        super().copy_in(array)

    def copy_out(self):
        self.memory.copies["out"] += 1
        return super().copy_out()


class PrivateArray:
    """What a user of PrivateMemory would hold: numpy cannot read it."""

    def __init__(self, memory, array):
        self.memory, self.data, self.shape, self.dtype = memory, array, array.shape, array.dtype


class PrivateMemory(TensorHandleFactory):
    """Starts out as NaN. With `imports_at`, it imports arrays that are aligned to that."""

    name = "private"

    def __init__(self, imports_at=None, alignment=16):
        self.imports_at, self.alignment = imports_at, alignment
        self.copies = Counter()

    def allocate(self, info):
        data = np.full(info.nbytes, 0xFF, np.uint8).view(info.dtype.numpy)
        return PrivateHandle(self, data.reshape(info.shape), info)

    def import_array(self, array, info):
        if (
            self.imports_at
            and array.flags.c_contiguous
            and array.ctypes.data % self.imports_at == 0
        ):
            return PrivateHandle(self, array, info)
        return None

    def import_buffer(self, buffer, info):
        return PrivateHandle(self, buffer.data, info) if buffer.memory is self else None


class Accelerator(Backend):
    """Computes as ref does, in a memory of its own, and lists the layers that it has run."""

    def __init__(self, name="npu", memory=None, kinds=None):
        self.name, self.memory, self.kinds = name, memory or PrivateMemory(), kinds
        self.ran = []

    def why_not(self, node):
        takes = self.kinds is None or node.layer.kind in self.kinds
        return None if takes else f"runs {self.kinds} only"

    def handle_factories(self):
        return (self.memory,)

    def create_workload(self, queue):
        compute = get_backend("ref").create_workload(queue)

        def run():
            assert all(each.memory is self.memory for each in (*queue.inputs, *queue.outputs))
            self.ran.append(queue.layer.kind)
            before = self.memory.copies.copy()
            compute()
            self.memory.copies = before

        return run


def crossings(model, how="copy"):
    """The names of the model's copy layers, or of its imports."""
    return [name for name in model.placement if name.rpartition("/")[2].startswith(how)]
