"""Group norms of images, against ONNX Runtime."""

import pytest

import graphir as gi
from graphir.layers import Transpose
from tests.frontends.onnx.files import assert_agree, ints, noise, parse, runtime_session, save

FORMS = {
    "operator": "n = GroupNormalization <num_groups = {groups}> (a, gain, shift)",
    "pytorch": """grouped = Reshape(a, groups)
        normal = InstanceNormalization(grouped, group_gain, group_shift)
        shape = Shape(a)
        n = Reshape(normal, shape)""",
}


@pytest.mark.parametrize("backend", ["ref", "cpu_simd"])
@pytest.mark.parametrize("groups", [1, 3, 12])
@pytest.mark.parametrize("form", FORMS)
def test_an_image_stays_channels_last(tmp_path, form, groups, backend):
    text = f"""(float[2, 3, 9, 7] x) => (y) {{
        a = Conv(x, first, bias)
        {FORMS[form].format(groups=groups)}
        y = Conv(n, second)
    }}"""
    stored = {"first": noise(12, 3, 1, 1), "bias": 5 + noise(12), "second": noise(4, 12, 1, 1)}
    stored |= {"gain": noise(12), "shift": noise(12), "groups": ints(0, groups, -1)}
    stored |= {"group_gain": noise(groups), "group_shift": noise(groups)}
    path, feeds = save(tmp_path, parse(text, opset=21, **stored)), {"x": noise(2, 3, 9, 7)}

    found = gi.compile(path, [backend]).run(feeds)

    assert_agree(found, runtime_session(path).run(None, feeds))
    graph = gi.load(path)
    for each in gi.passes.default_passes():
        each(graph)
    assert sum(isinstance(node.layer, Transpose) for node in graph) == 2
