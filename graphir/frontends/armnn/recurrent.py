"""The four LSTM layers. Their states are ordinary inputs and outputs."""

from collections.abc import Callable, Sequence

import attrs

from graphir.errors import UnsupportedError
from graphir.frontends import recurrent
from graphir.frontends.armnn.conversion import Operator, converts, real
from graphir.frontends.recurrent import ACTIVATIONS, Operands, Settings
from graphir.graph import Value
from graphir.layers import Concat, Normalize
from graphir.layers.composing import unary
from graphir.layers.recurrent import linear
from graphir.layers.recurrent_lstm import NORM_EPSILON
from graphir.tensor import Quantization


def _weights(op: Operator, read: Callable[[str], Value]) -> dict[str, Value]:
    """The constants that the options call for."""
    gates = "fgo" if op["cifg"] else "ifgo"
    parts = ["w", "r", "bias", *["norm"] * op["has_norm"], *["peephole"] * op["has_peephole"]]
    names = [f"{part}_{gate}" for part in parts for gate in gates]
    if op["has_projection"]:
        names += ["projection", *{"projection_bias"} & op.record.held.keys()]
    return {name: read(name) for name in names if name != "peephole_g"}


def _operands(x: Value, h: Value, c: Value, weights: dict[str, Value]) -> Operands:
    """In the order that TFLite and NNAPI share."""

    def of(part: str, gates: str = "ifgo") -> list[Value | None]:
        return [weights.get(f"{part}_{gate}") for gate in gates]

    gates = [*of("w"), *of("r"), *of("peephole", "ifo"), *of("bias")]
    return [x, *gates, weights.get("projection"), weights.get("projection_bias"), h, c, *of("norm")]


def _settings(op: Operator) -> Settings:
    if (code := op.record.options.get("activation", 4)) not in ACTIVATIONS:
        raise UnsupportedError(f"activation number {code} is not supported")
    return Settings(
        activation=ACTIVATIONS[code],
        cell_clip=op["cell_clip"],
        projection_clip=op["projection_clip"],
        time_major=op.record.options.get("time_major", True),
    )


@converts("Lstm", "UnidirectionalSequenceLstm")
def lstm(op: Operator) -> Sequence[Value]:
    """The file has no scales for the gates, so quantized tensors are computed with as floats."""
    x, h, c = (real(op.input(slot)) for slot in range(3))
    x.info.dims("BI" if op.kind == "Lstm" else "TBI")
    weights, settings = (
        _weights(op, lambda name: op.real_constant(name, x.info.dtype)),
        _settings(op),
    )
    y, next_h, next_c = recurrent.lstm(_operands(x, h, c, weights), settings)
    if op.kind != "Lstm":
        return [y] if len(op.record.outputs) == 1 else [next_h, next_c, y]

    def gate(name: str, cell: Value) -> Value:
        total = linear(x, weights[f"w_{name}"]) + linear(h, weights[f"r_{name}"])
        if op["has_peephole"]:
            total += cell * weights[f"peephole_{name}"]
        if op["has_norm"]:
            total = op.graph.add(Normalize(axes=(1,), epsilon=NORM_EPSILON), total)
            total *= weights[f"norm_{name}"]
        return unary("sigmoid", total + weights[f"bias_{name}"])

    # What Arm NN's reference leaves in its scratch output. It costs nothing unless it is read.
    squashed, forget = settings.activation(next_c), gate("f", c)
    blocks = [squashed, 1 - forget] if op["cifg"] else [gate("i", c), squashed, forget]
    scratch = op.graph.add(Concat(axis=0), *blocks, gate("o", next_c) * squashed)
    return scratch.reshape((x.shape[0], (len(blocks) + 1) * c.shape[1])), next_h, next_c, y


@converts("QLstm")
def int8_lstm(op: Operator) -> Sequence[Value]:
    """It is NNAPI's QUANTIZED_LSTM."""
    x, h, c = map(op.input, range(3))
    x.info.dims("BI")
    settings = attrs.evolve(
        _settings(op),
        gate_scales=[op[f"scale_{gate}"] for gate in "ifgo"],
        hidden=Quantization(op["hidden_scale"], op["hidden_zero_point"]),
    )
    y, h, c = recurrent.lstm(_operands(x, h, c, _weights(op, op.constant)), settings)
    return h, c, y


@converts("QuantizedLstm")
def uint8_lstm(op: Operator) -> Sequence[Value]:
    x, c, h = map(op.input, range(3))
    pairs = ((op.constant(f"w_{gate}"), op.constant(f"r_{gate}")) for gate in "ifgo")
    matrices = [op.graph.add(Concat(axis=1), *pair) for pair in pairs]
    h, c = recurrent.basic_lstm(x, h, c, matrices, [op.constant(f"bias_{g}") for g in "ifgo"])
    return c, h
