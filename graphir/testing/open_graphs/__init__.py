"""Seeded random models with open sizes, branches, loops and sizes that come from the data.

They are written as ONNX, the way exporters do, so that another runtime can judge them too.
"""

import onnx

from graphir.frontends.loading import load
from graphir.graph import Graph
from graphir.tensor import Array
from graphir.testing.open_graphs.control import ControlSteps
from graphir.testing.open_graphs.sequences import SequenceSteps
from graphir.testing.open_graphs.windows import WindowSteps
from graphir.testing.open_graphs.writer import Step

Calls = list[dict[str, Array]]


def random_open_graph(seed: int) -> tuple[Graph, Calls]:
    """A graph with open sizes, and the inputs of several calls, whose sizes include 0 and 1.

    Two in three may have branches, loops and sizes from data. A call whose sizes do not fit a
    layer gets an InputError.
    """
    model, calls = random_model(seed)
    return load(model), calls


def random_model(seed: int) -> tuple[onnx.ModelProto, Calls]:
    maker = _Maker(seed, axes=1 + seed % 2)
    steps = maker.window_steps() * (1 + seed % 2) + maker.sequence_steps()
    return maker.make(steps + maker.control_steps() * bool(seed % 3))


def random_windows(seed: int) -> tuple[onnx.ModelProto, Calls]:
    """A chain of convolutions and pools alone, with what usually joins them."""
    maker = _Maker(seed, axes=1 if seed % 4 == 3 else 2)
    return maker.make([maker.conv, maker.depthwise, maker.residual, maker.pool, maker.transposed])


class _Maker(WindowSteps, SequenceSteps, ControlSteps):
    def make(self, steps: list[Step]) -> tuple[onnx.ModelProto, Calls]:
        self.steps = steps
        made = [self.input()]
        for _ in range(self.size(2, 7)):
            made.append(self.some_step(made[-1]))
        outputs = dict.fromkeys([made[-1], *(x for x in made[1:] if self.chance(0.15))])
        return self.model(list(outputs)), self.calls()
