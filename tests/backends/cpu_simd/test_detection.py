"""Both detection layers against ref, in every mode."""

import numpy as np
import pytest

from graphir import Quantization, layers
from tests.kernel.running import TARGETS, assert_agrees, one_layer


@pytest.mark.parametrize(
    "settings",
    [
        {"max_detections": 10},
        {"max_detections": 7, "classes_per_detection": 3, "iou_threshold": 0.1},
        {"max_detections": 300, "classes_per_detection": 9, "score_threshold": 0.97},
        {"max_detections": 12, "detections_per_class": 3, "classes_per_detection": 2},
        {"max_detections": 40, "detections_per_class": 100, "score_threshold": 0.98},
        {"max_detections": 5, "detections_per_class": 2, "score_threshold": 2},
        {"max_detections": 0},
    ],
)
@pytest.mark.parametrize(("anchors", "quantized"), [(0, False), (128, False), (203, True)])
def test_detection_post_process(settings, anchors, quantized):
    rng = np.random.default_rng(anchors)
    codes = rng.standard_normal((2, anchors, 6), np.float32)
    scores = rng.integers(0, 256, (2, anchors, 6), np.uint8)
    scores = (scores, Quantization(1 / 256)) if quantized else (scores / 256).astype(np.float32)
    priors = rng.uniform(0.1, 0.9, (anchors, 4)).astype(np.float32)
    layer = layers.DetectionPostProcess(classes=5, **settings)

    assert_agrees(*one_layer(layer, codes, scores, priors))


def test_a_winner_that_scores_minus_infinity_keeps_its_class():
    codes, priors = np.zeros((1, 1, 4), np.float32), np.full((1, 4), 0.5, np.float32)
    scores = np.array([[[0.5, -np.inf]]], np.float32)
    layer = layers.DetectionPostProcess(
        classes=2, max_detections=3, detections_per_class=2, score_threshold=-np.inf
    )

    assert_agrees(*one_layer(layer, codes, scores, priors))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sigma", [0, 0.3])
@pytest.mark.parametrize("count", [0, 1, 16, 150])
def test_non_max_suppression(count, sigma, target):
    rng = np.random.default_rng(count)
    corners, scores = rng.random((count, 4), np.float32), rng.integers(0, 20, count) / 20
    corners[1::9, 2], scores[2::11] = corners[1::9, 0], np.nan
    layer = layers.NonMaxSuppression(max_detections=60, sigma=sigma, score_threshold=0.1)

    assert_agrees(*one_layer(layer, corners, scores.astype(np.float32)), target)
