"""Seeded inputs for the recurrent layers."""

import numpy as np

from graphir.layers import Int8Lstm, Recurrent, Uint8Lstm
from graphir.tensor import Quantization
from graphir.testing.case import Stored

_CELL = ("int16", Quantization(2**-11))
_BIAS = ("int32", None)
_INT8_WEIGHTS = ("int8", Quantization(0.004))
_INT16_WEIGHTS = ("int16", Quantization(2**-15))
_UINT8_SIGNAL = ("uint8", Quantization(1 / 128, 128))
_UINT8_WEIGHTS = ("uint8", Quantization(0.004, 120))
_TYPES: dict[type[Recurrent], dict[str, tuple[str, Quantization | None]]] = {
    Int8Lstm: {
        "x": ("int8", Quantization(0.02, -7)),
        "h": ("int8", Quantization(1 / 128, 3)),
        "c": _CELL,
        **dict.fromkeys(["w", "r", "projection"], _INT8_WEIGHTS),
        **dict.fromkeys(["peephole", "norm"], _INT16_WEIGHTS),
        **dict.fromkeys(["bias", "projection_bias"], _BIAS),
    },
    Uint8Lstm: {
        **dict.fromkeys(["x", "h"], _UINT8_SIGNAL),
        **dict.fromkeys(["w", "r"], _UINT8_WEIGHTS),
        "c": _CELL,
        "bias": _BIAS,
    },
}


def operands_for(
    layer: Recurrent, steps: int = 4, batch: int = 3, features: int = 5, units: int = 7
) -> dict[str, Stored]:
    """Each input of the layer, by name and in order."""
    rng = np.random.default_rng(steps)
    rows = layer.gate_count * units
    outputs = units - 3 if "projection" in layer.input_names else units
    shapes = {
        "x": (steps, batch, features),
        "h": (batch, outputs),
        "c": (batch, units),
        "w": (rows, features),
        "r": (rows, outputs),
        "peephole": (rows - units,),
        "projection": (outputs, units),
        "projection_bias": (outputs,),
    }

    def make(name: str) -> Stored:
        shape = shapes.get(name, (rows,))
        if name == "mask":
            return rng.random((steps, batch)) < 0.7, None
        if type(layer) not in _TYPES:
            return rng.standard_normal(shape, np.float32) / 2, None
        dtype, quantization = _TYPES[type(layer)][name]
        low, high = max(np.iinfo(dtype).min, -9999), min(np.iinfo(dtype).max, 9999)
        return rng.integers(low, high, shape, np.dtype(dtype)), quantization

    return {name: make(name) for name in layer.input_names}
