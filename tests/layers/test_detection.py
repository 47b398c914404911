import numpy as np
import pytest

import graphir as gi

# Two boxes apart, and a third that nearly covers the first.
ANCHORS = [[1, 1, 2, 2], [5, 5, 2, 4], [1, 1.1, 2, 2]]
SCORES = [[0.1, 0.9, 0.5], [0.8, 0.2, 0.3], [0.7, 0.6, 0.0]]


def detect(scores, anchors=ANCHORS, backend="ref", **options):
    b = gi.GraphBuilder()
    codes = np.zeros((len(scores), 3, 4), np.float32)
    x = b.input("codes", codes.shape)
    options = {"classes": 3, "max_detections": 3, **options}
    results = b.detection_post_process(x, scores, np.float32(anchors), **options)
    for name, value in zip(("boxes", "classes", "scores", "count"), results, strict=True):
        b.output(name, value)
    model = gi.compile(b.build(), [backend])
    # A NaN is left wherever nothing is written.
    out = {name: np.full(info.shape, np.nan, np.float32) for name, info in model.outputs.items()}
    return model.run({"codes": codes}, out=out).values()


@pytest.mark.parametrize("backend", ["ref", "cpu_simd"])
def test_the_classes_of_a_box_fill_consecutive_rows_and_the_rest_is_zero(backend):
    boxes, classes, scores, count = detect([SCORES], backend=backend, classes_per_detection=2)

    assert boxes.tolist() == [[[0, 0, 2, 2]] * 2 + [[4, 3, 6, 7]] * 2 + [[0, 0, 0, 0]] * 2]
    assert classes.tolist() == [[1, 2, 0, 2, 0, 0]]
    np.testing.assert_allclose(scores, [[0.9, 0.5, 0.8, 0.3, 0, 0]])
    assert count.tolist() == [2]


def test_boxes_of_different_classes_may_overlap():
    _, classes, scores, _ = detect([SCORES], detections_per_class=2)

    assert classes.tolist() == [[1, 0, 0]]
    np.testing.assert_allclose(scores, [[0.9, 0.8, 0.7]])


def test_the_images_of_a_batch_are_apart():
    *_, count = detect([SCORES, np.zeros((3, 3)), np.full((3, 3), np.nan)], score_threshold=0.1)

    assert count.tolist() == [2, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 5}, "do not fit 5 classes"),
        ({"anchors": ANCHORS[:2]}, "do not fit anchors"),
        ({"iou_threshold": 2}, "iou_threshold must be from 0 to 1"),
        ({"scales": (1, 1, 0, 1)}, "scales must be"),
        ({"max_detections": -1}, "max_detections"),
        ({"detections_per_class": 0}, "detections_per_class must be positive"),
    ],
)
def test_what_does_not_fit_is_named(options, message):
    with pytest.raises(gi.GraphirError, match=message):
        detect([SCORES], **options)


def test_soft_suppression_lowers_the_score_of_an_overlapping_box():
    b = gi.GraphBuilder()
    boxes = [[0.0, 0, 1, 2], [1, 1, 0, 0], [5, 5, 6, 6]]
    results = b.non_max_suppression(boxes, b.input("x", (3,)), max_detections=4, sigma=0.125)
    for name, value in zip(("indices", "scores", "count"), results, strict=True):
        b.output(name, value)

    indices, scores, count = gi.compile(b.build(), backends=["ref"])([0.9, 0.8, 0.5])

    assert (indices.tolist(), count) == ([0, 2, 1, 0], 3)
    np.testing.assert_allclose(scores, [0.9, 0.5, 0.8 / np.e, 0], rtol=1e-6)
