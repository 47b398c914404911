"""Trains the demo's digit classifier in plain numpy, and writes it to digits/ as ONNX.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository), as scikit-learn ships it: 1,797 pictures of 8x8 pixels.
"""

from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from PIL import Image
from sklearn.datasets import load_digits

Array: TypeAlias = np.ndarray

FOLDER = Path(__file__).parent / "digits"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
FILTERS = 16
HELD_OUT = 297
EPOCHS, BATCH, LEARNING_RATE, MOMENTUM = 40, 30, 0.03, 0.9


def forward(weights: dict[str, Array], images: Array) -> tuple[Array, Array, Array, Array]:
    """3x3 convolution, ReLU, 2x2 max pool, dense, softmax. Returns what the gradients need too."""
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1)])
    patches = sliding_window_view(padded, (3, 3), axis=(1, 2)).reshape(-1, 8, 8, 9)
    maps = np.einsum("nhwk,fk->nfhw", patches, weights["filters"]) + weights["filter_bias"]
    windows = np.maximum(maps, 0).reshape(-1, FILTERS, 4, 2, 4, 2)
    features = windows.max(axis=(3, 5)).reshape(len(images), -1)
    logits = features @ weights["dense"] + weights["dense_bias"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return patches, windows, features, odds / odds.sum(axis=1, keepdims=True)


def gradients(weights: dict[str, Array], images: Array, digits: Array) -> dict[str, Array]:
    """Of the mean cross-entropy."""
    patches, windows, features, probabilities = forward(weights, images)
    d_logits = (probabilities - np.eye(10)[digits]) / len(images)
    pooled_shape = (-1, FILTERS, 4, 1, 4, 1)
    winners = (windows == features.reshape(pooled_shape)) & (windows > 0)
    d_features = d_logits @ weights["dense"].T
    d_maps = (winners * d_features.reshape(pooled_shape)).reshape(-1, FILTERS, 8, 8)
    return {
        "filters": np.einsum("nfhw,nhwk->fk", d_maps, patches),
        "filter_bias": d_maps.sum(axis=(0, 2, 3)).reshape(FILTERS, 1, 1),
        "dense": features.T @ d_logits,
        "dense_bias": d_logits.sum(axis=0),
    }


def train(images: Array, digits: Array) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    weights = {
        "filters": rng.normal(0, 0.5, (FILTERS, 9)),
        "filter_bias": np.zeros((FILTERS, 1, 1)),
        "dense": rng.normal(0, 0.05, (FILTERS * 16, 10)),
        "dense_bias": np.zeros(10),
    }
    velocities = {name: np.zeros_like(w) for name, w in weights.items()}
    for _ in range(EPOCHS):
        for batch in rng.permutation(len(images)).reshape(-1, BATCH):
            for name, gradient in gradients(weights, images[batch], digits[batch]).items():
                velocities[name] = MOMENTUM * velocities[name] + gradient
                weights[name] -= LEARNING_RATE * velocities[name]
    return weights


def to_onnx(weights: dict[str, Array]) -> onnx.ModelProto:
    stored = weights | {
        "filters": weights["filters"].reshape(FILTERS, 1, 3, 3),
        "filter_bias": weights["filter_bias"].ravel(),
    }
    nodes = [
        helper.make_node("Conv", ["image", "filters", "filter_bias"], ["maps"], pads=[1] * 4),
        helper.make_node("Relu", ["maps"], ["active"]),
        helper.make_node("MaxPool", ["active"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["pooled"], ["features"]),
        helper.make_node("Gemm", ["features", "dense", "dense_bias"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["digit"]),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("digit", onnx.TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(w.astype(np.float32), name) for name, w in stored.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    data = load_digits()
    images, digits = data.images / 16, data.target
    weights = train(images[:-HELD_OUT], digits[:-HELD_OUT])
    images, digits = images[-HELD_OUT:], digits[-HELD_OUT:]
    *_, probabilities = forward(weights, images)
    print(f"{np.mean(probabilities.argmax(axis=1) == digits):.1%} of held-out digits are right")

    FOLDER.mkdir(exist_ok=True)
    onnx.save(to_onnx(weights), FOLDER / "model.onnx")
    (FOLDER / "labels.txt").write_text("\n".join(NAMES) + "\n")
    for digit in (0, 2, 4, 7, 9):
        first = np.rint(images[digits == digit][0] * 255).astype(np.uint8)
        picture = Image.fromarray(first).resize((64, 64), Image.Resampling.NEAREST)
        picture.save(FOLDER / f"{NAMES[digit]}.png")


if __name__ == "__main__":
    main()
