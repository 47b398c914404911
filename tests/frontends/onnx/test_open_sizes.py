"""Converters keep sizes open: one program agrees with ONNX Runtime at several of them."""

import numpy as np
import pytest

from tests.frontends.onnx.files import floats, ints, noise, one_operator, parse
from tests.frontends.onnx.test_control import assert_agrees
from tests.open_sizes import fixed_because

IMAGES, SOUNDS = [(2, 4, 7, 9), (3, 4, 12, 6)], [(2, 90, 1), (3, 131, 1)]
POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 2, 1], "ceil_mode": 1}
CODES = np.uint8(np.arange(72).reshape(2, 4, 3, 3))


def case(operator, *weights, shapes=IMAGES, dtype="float32", **settings):
    return pytest.param(operator, weights, shapes, dtype, settings, id=operator)


@pytest.mark.parametrize(
    ("operator", "weights", "shapes", "dtype", "settings"),
    [
        case("STFT", np.int64(5), noise(16), shapes=SOUNDS),
        case("STFT", np.int64(1), noise(40), shapes=SOUNDS),
        case("LpPool", p=3, **POOL),
        case("MaxPool", outputs=2, dilations=[2, 1], **POOL),
        case("MaxPool", outputs=2, storage_order=1, **POOL),
        case("AveragePool", kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
        case("ConvTranspose", noise(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
        case("ConvInteger", CODES, np.uint8(3), dtype="uint8", pads=[1] * 4),
        case("GroupNormalization", noise(4), noise(4), num_groups=2, opset=21),
        case("InstanceNormalization", noise(4), noise(4)),
        case("Einsum", equation="bii->bi", shapes=[(2, 3, 3), (4, 5, 5)]),
        case(
            "GridSample",
            noise(2, 3, 3, 2),
            padding_mode="reflection",
            shapes=[(2, 4, 7, 9), (2, 4, 3, 2)],
        ),
        case("CenterCropPad", ints(8, 8), axes=[2, 3]),
        case("Mish"),
    ],
)
def test_an_operator(operator, weights, shapes, dtype, settings):
    calls = [{"x": (noise(*shape) * 9).astype(int).astype(dtype)} for shape in shapes]
    model = one_operator(operator, calls[0]["x"], *weights, **settings)
    for axis, size in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        if shapes[0][axis] != shapes[1][axis]:
            size.dim_param = f"size{axis}"

    assert not fixed_because(assert_agrees(model, calls))


# Proposals from a feature map, each pooled at one of two levels, and then classes and final boxes.
DETECTOR = """(float[1, 3, height, width] image) => (boxes, labels, confidences) {
    fine = Conv <strides = [4, 4]> (image, stem)
    coarse = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (fine)
    raw = Conv(fine, rpn)
    last = Transpose <perm = [0, 2, 3, 1]> (raw)
    rows = Reshape(last, by_five)
    objectness, sides = Split <axis = 1> (rows, one_four)
    scores = Squeeze(objectness, one)
    count = Shape(scores)
    k = Min(count, most)
    best, order = TopK(scores, k)
    picked = Gather(sides, order)
    spread = Abs(picked)
    proposals = MatMul(spread, to_corners)
    as_batch = Unsqueeze(proposals, zero)
    as_class = Unsqueeze(best, zero_one)
    kept = NonMaxSuppression(as_batch, as_class, most, overlap, least)
    winners = Gather <axis = 1> (kept, two)
    rois = Gather(proposals, winners)
    reach = ReduceMax <keepdims = 0> (rois, one)
    is_large = Greater(reach, middle)
    is_small = Not(is_large)
    LEVELS
    pooled = Concat <axis = 0> (small_pooled, large_pooled)
    ordered = Concat <axis = 0> (small_rois, large_rois)
    flat = Flatten(pooled)
    logits = Gemm(flat, head)
    odds = Softmax(logits)
    by_class = Transpose(odds)
    final_scores = Unsqueeze(by_class, zero)
    final_boxes = Unsqueeze(ordered, zero)
    found = NonMaxSuppression(final_boxes, final_scores, most, overlap, sure)
    labels = Gather <axis = 1> (found, second)
    which = Gather <axis = 1> (found, two)
    boxes = Gather(ordered, which)
    confidences = GatherND(final_scores, found)
}"""
LEVEL = """{0}_where = NonZero(is_{0})
    {0}_indices = Squeeze({0}_where, zero)
    {0}_rois = Gather(rois, {0}_indices)
    {0}_images = Mul({0}_indices, zero)
    {0}_pooled = RoiAlign <output_height = 2, output_width = 2, spatial_scale = {2},
        sampling_ratio = {3}> ({1}, {0}_rois, {0}_images)
"""


@pytest.mark.parametrize("backend", ["ref", "cpu_simd"])
def test_a_two_stage_detector(backend):
    levels = LEVEL.format("small", "fine", 0.25, 2) + LEVEL.format("large", "coarse", 0.125, 0)
    weights = {"stem": noise(6, 3, 4, 4) / 7, "rpn": noise(5, 6, 1, 1), "head": noise(24, 3)}
    weights |= {"to_corners": np.float32([[4, 0, 4, 0], [0, 4, 0, 4], [0, 0, 5, 0], [0, 0, 0, 5]])}
    weights |= {"by_five": ints(-1, 5), "one_four": ints(1, 4), "zero_one": ints(0, 1)}
    weights |= {"zero": ints(0), "one": ints(1), "second": np.int64(1), "two": np.int64(2)}
    weights |= {"most": ints(50), "overlap": floats(0.4), "least": floats(0.5), "sure": floats(0.6)}
    model = parse(DETECTOR.replace("LEVELS", levels), middle=floats(22), **weights)
    # The last picture has no proposal at all.
    images = noise(1, 3, 24, 20), noise(1, 3, 48, 64), noise(1, 3, 16, 16) * 0

    compiled = assert_agrees(model, [{"image": x} for x in images[:2]], backend)

    assert len(compiled(images[1])[0]) > 3
    assert not fixed_because(compiled)
    assert compiled(images[2])[0].shape == (0, 4)
