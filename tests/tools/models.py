"""Small models and backends for the tools' tests."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import graphir as gi
from graphir.backends import Backend, get_backend

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples" / "digits" / "model.onnx"
HOSTILE = '<script>alert("x")</script> & \\N \x1b[31m\n[bold]\x00"]; 7 -> 8 </svg>'

needs_dot = pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz's dot")


def weights(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32) / 4


def block(side=16, wide=32, first="expand"):
    """An inverted residual block, and then a softmax."""
    b = gi.GraphBuilder()
    x = b.input("x", (1, side, side, 8), "float32")
    y = b.relu(b.conv2d(x, weights(wide, 1, 1, 8), name=first), name="relu")
    y = b.conv2d(y, weights(wide, 3, 3, 1), groups=wide, padding="same", name="depthwise")
    y = b.add(b.conv2d(y, weights(8, 1, 1, wide), name="project"), x, name="skip")
    b.output("y", b.softmax(y, name="softmax"))
    return b.build()


class Picky(Backend):
    """ref's kernels, for one kind of layer. `spoil(x)` edits the result of the layer `victim`."""

    name = "picky"

    def __init__(self, kind="Conv", victim=None, spoil=None):
        self.kind, self.victim, self.spoil = kind, victim, spoil

    def why_not(self, node):
        return None if node.layer.kind == self.kind else f"runs {self.kind} only"

    def create_workload(self, queue):
        right = get_backend("ref").create_workload(queue)

        def run():
            right()
            if self.victim in queue.node.origins:
                with queue.outputs[0].map() as y:
                    self.spoil(y)

        return run


def cl_backend():
    try:
        return get_backend("cl")
    except gi.BackendError as error:
        pytest.skip(str(error))
