"""RoiAlign and DeformConv, against ONNX Runtime."""

import numpy as np
import pytest

import graphir as gi
from tests.frontends.onnx.files import assert_agree, noise, one_operator, parse, runtime_session


@pytest.mark.parametrize(
    ("opset", "settings"),
    [
        (10, "sampling_ratio = 2"),
        (16, "sampling_ratio = 0"),
        (16, 'mode = "max", coordinate_transformation_mode = "output_half_pixel"'),
    ],
)
def test_roi_align_takes_any_boxes_and_image(opset, settings):
    text = f"""(float[2, 3, h, w] x, float[r, 4] boxes, int64[r] images) => (y) {{
        y = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5, {settings}>(
            x, boxes, images)
    }}"""
    proto, rng = parse(text, opset), np.random.default_rng(opset)
    model, session = gi.compile(proto, ["ref"]), runtime_session(proto.SerializeToString())

    for count, height, width in (9, 7, 8), (4, 12, 5), (0, 4, 4):
        starts = rng.uniform(-6, 14, (count, 2))
        boxes = np.hstack([starts, starts + rng.uniform(0, 25, (count, 2))]).astype(np.float32)
        images = rng.integers(0, 2, count)
        feeds = {"x": noise(2, 3, height, width), "boxes": boxes, "images": images}
        assert_agree(model.run(feeds), session.run(None, feeds))


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3)])
def test_deform_conv_matches_onnx_runtime(group, offset_group):
    x, w = noise(2, 6, 7, 9), noise(4, 6 // group, 3, 2)
    offsets, mask = 2 * noise(2, 12 * offset_group, 3, 9), noise(2, 6 * offset_group, 3, 9)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    groups = {"group": group, "offset_group": offset_group}
    proto = one_operator("DeformConv", x, w, offsets, noise(4), mask, opset=19, **window, **groups)

    results = gi.compile(proto, ["cpu_simd"]).run({"x": x})

    assert_agree(results, runtime_session(proto.SerializeToString()).run(None, {"x": x}))
