"""What `checked` finds beyond -1..1, and decompositions of a user's layers."""

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir.passes import checked, default_passes, rewrite_pass, rule
from graphir.testing import assert_close


@rule
def drop_upper_bound(node: gi.Node[gi.layers.Clip], edit: gi.passes.Rewriter):
    return edit.add(gi.layers.Clip(), *node.inputs) if node.layer.high == 6 else None


@pytest.mark.parametrize("gain", [1, 0.05])
def test_relu6_is_not_relu(gain):
    b = gi.GraphBuilder()
    b.output("y", b.relu6(b.input("x", (32,)) * gain, name="six"))

    with pytest.raises(gi.GraphError, match="rule drop_upper_bound, at layer 'six'"):
        gi.compile(b.build(), ["ref"], passes=checked([rewrite_pass("mine", [drop_upper_bound])]))


@attrs.frozen(kw_only=True)
class Bounded(gi.layers.Custom):
    decomposed_bound: float

    def infer(self, x):
        return (x,)

    def compute(self, x):
        return np.minimum(x * x, 6)

    def decompose(self, x):
        return x.graph.add(gi.layers.Clip(high=self.decomposed_bound), x * x)


def bounded(bound, *kind):
    b = gi.GraphBuilder()
    b.output("y", b.layer(Bounded(decomposed_bound=bound), b.input("x", (64,), *kind), name="it"))
    return b.build()


def test_a_decomposition_must_agree_with_compute():
    assert gi.compile(bounded(6), ["ref"], passes=checked(default_passes()))([2] * 64)[0] == 4
    with pytest.raises(gi.GraphError, match=r"'it': decompose\(\) disagrees with compute\(\)"):
        gi.compile(bounded(7), ["ref"], passes=checked(default_passes()))


def test_a_decomposition_serves_quantized_inputs():
    graph, codes = bounded(6, "int8", gi.Quantization(0.1, -5)), np.arange(-32, 32, dtype=np.int8)
    model = gi.compile(graph, ["cpu_simd"], passes=checked(default_passes()))

    expected = np.rint(np.minimum(((codes + 5) * 0.1) ** 2, 6) / 0.1) - 5
    assert_close(model(codes), expected.astype(np.int8), steps=1)
