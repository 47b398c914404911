"""`python benchmarks/keras_files.py FOLDER`: Keras' own TFLite conversions, with seeded weights.

It needs tensorflow, and nothing of graphir's. `python -m benchmarks FOLDER` races the files.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def transformer(tokens: int = 128, width: int = 256, blocks: int = 4) -> keras.Model:
    x = tokens_in = keras.Input((tokens, width), batch_size=1)
    for _ in range(blocks):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, width // 4)(x, x))
        inner = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(inner))
    model = keras.Model(tokens_in, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))
    # The converter would drop the ones and zeros that these start as.
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if weight.name in ("gamma", "beta", "bias"):
            weight.assign_add(rng.normal(0, 0.1, weight.shape))
    return model


def recurrent(layer: layers.Layer) -> keras.Model:
    frames = keras.Input((100, 40), batch_size=1)
    return keras.Model(frames, layers.Dense(10)(layer(frames)))


def write(model: keras.Model, path: Path, dynamic_range: bool = False) -> None:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if dynamic_range else []
    path.write_bytes(converter.convert())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(0)
    write(transformer(), folder / "keras_transformer.tflite")
    write(transformer(), folder / "keras_transformer_dynamic_range.tflite", True)
    mobilenet = keras.applications.MobileNetV2((224, 224, 3), weights=None)
    write(mobilenet, folder / "keras_mobilenet_dynamic_range.tflite", True)
    write(recurrent(layers.LSTM(128)), folder / "keras_lstm.tflite")
    write(recurrent(layers.GRU(128)), folder / "keras_gru.tflite")
