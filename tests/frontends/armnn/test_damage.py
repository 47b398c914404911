"""Whatever is wrong with a file, the answer is a GraphirError."""

import contextlib
import random
import struct

import numpy as np
import pytest

import graphir as gi
from graphir.frontends.armnn import schema
from graphir.frontends.armnn.tables import Choice, Scalar, Vector
from tests.frontends.armnn.cases import CASES, flags, ints
from tests.frontends.armnn.writer import Network, base_of, info, u8

pytestmark = pytest.mark.filterwarnings("error")


def small_network():
    n = Network()
    held = {"weights": n.held(u8(3, 2, 2, 2)), "bias": n.held(ints(3, scale=0.0004))}
    options = {"stride_x": 1, "stride_y": 1, "layout": "NHWC"}
    n.apply("Convolution2d", [u8(1, 4, 4, 2)], u8(1, 3, 3, 3), **held, **options)
    return n


def test_every_truncation_is_refused_or_loses_only_padding():
    data = small_network().pack()
    for length in range(0, len(data) - 4, 3):
        with pytest.raises(gi.GraphirError):
            gi.load(data[:length])


def test_a_changed_byte_gives_a_graph_or_a_graphir_error():
    data, rng, built = small_network().pack(), np.random.default_rng(0), 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] = rng.choice([0, 1, 127, 128, 255, data[position] ^ 4])
        with contextlib.suppress(gi.GraphirError):
            built += bool(gi.load(bytes(damaged)).outputs)
    assert 0 < built < len(data)


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("entry", "layer type", "none", "a layer has no description"),
        ("layer", "options", None, r"'convolution2d1' \(Convolution2d\).*no descriptor"),
        ("layer", "weights", None, "lacks its input number 1"),
        ("base", "index", 0, "two layers have the index 0"),
        ("base", "outputs", [], "'y0'.*input 0 is not connected"),
        ("slot", "source", (9, 0), "input 0 is not connected"),
        ("slot", "source", (1, 0), "'convolution2d1' depends on itself"),
        ("slot", "index", 4, "slots are not numbered"),
        ("options", "stride_x", 0, "strides must be positive"),
        ("options", "layout", 9, "unknown layout number 9"),
        ("options", "left", 2**23, "dwarfs an image"),
        ("options", "top", 1, r"gives shape \(1, 4, 3, 3\), but the file declares \(1, 3, 3, 3\)"),
        ("weights", "shape", [3, 2, 2, 3], "needs 36 bytes, but the file has 24"),
        ("weights", "scale", np.nan, "scales must be positive"),
        ("weights", "scales", [1, 2], "2 scales do not fit axis 0"),
        ("x", "shape", [2**30] * 4, "'x0'.*over the limit"),
        ("x", "zero_point", 300, "'x0'.*outside uint8"),
        ("x", "dimensionality", 0, "'x0'.*has no rank"),
        ("x", "type", 40, "unknown type number 40"),
    ],
)
def test_the_malformed_part_is_named(part, field, value, message):
    n = small_network()
    layer, x = n.layers[1]["layer"], base_of(n.layers[0])["outputs"][0]["info"]
    parts = {"entry": n.layers[1], "layer": layer, "x": x, "weights": layer["weights"]["info"]}
    parts |= {"base": layer["base"], "slot": layer["base"]["inputs"][0]}
    (parts | {"options": layer["options"]})[part][field] = value
    if value == "none":
        del n.layers[1]["layer"]
    with pytest.raises(gi.GraphirError, match=message):
        gi.load(n.pack())


def test_one_layer_that_is_listed_over_and_over_is_refused():
    n = Network()
    n.apply("Concat", [n.input([1])] * 2000, [2000])
    data, count = n.pack(), 2000
    # A root table, and a list of layers whose entries all lead to the old list's large one.
    (root,) = struct.unpack_from("<I", data)
    (field,) = struct.unpack_from("<H", data, root - struct.unpack_from("<i", data, root)[0] + 4)
    entry = root + field + struct.unpack_from("<I", data, root + field)[0] + 8
    target = entry + struct.unpack_from("<I", data, entry)[0]
    head = struct.pack("<IHHHHiII", 12, 6, 8, 4, 0, 8, 4, count)
    offsets = struct.pack(f"<{count}I", *(4 * (count - at) + target for at in range(count)))
    with pytest.raises(gi.FileError, match="parts overlap"):
        gi.load(head + offsets + data)


def arbitrary(field, rng):
    if isinstance(field, Scalar):
        return rng.choice((0.0, 0.5, -1, np.inf, np.nan) if field.code == "f" else (0, 1, 1, 2, 3))
    if isinstance(field, Choice):
        return rng.choice(field.names)
    if isinstance(field, Vector):
        count = rng.choice((0, 1, 2, 4))
        return [
            arbitrary(Scalar("I") if isinstance(field.of, str) else field.of, rng)
            for _ in range(count)
        ]
    return {name: arbitrary(each, rng) for name, each in field.items()}


@pytest.mark.parametrize("kind", sorted(schema.LAYERS.keys() - {"Input", "Output"}))
def test_arbitrary_operands_raise_only_graphir_errors(kind, rounds=12):
    rng, fields = random.Random(kind), schema.LAYERS[kind]

    def tensor():
        shape = [rng.choice((0, 1, 2, 2, 2, 4)) for _ in range(rng.choice((0, 1, 2, 2, 4, 4, 5)))]
        return rng.choice((info, info, info, u8, ints, flags))(*shape)

    for _ in range(rounds):
        n = Network(weights_layout=rng.randrange(2))
        options = arbitrary(fields.get("options", {}), rng)
        options |= {name: n.held(tensor()) for name in fields if fields[name] is schema.CONSTANT}
        options["held"] = {name: n.held(tensor()) for name in fields.get("held", ())}
        inputs = [rng.choice((n.input, n.constant))(tensor()) for _ in range(rng.randrange(4))]
        n.apply(kind, inputs, *(tensor() for _ in range(rng.choice((1, 1, 2, 3)))), **options)
        n.apply("Abs", [], [1])  # It fails, should the first succeed.
        with pytest.raises(gi.GraphirError):
            dict(gi.load(n.pack()).outputs)


@pytest.mark.parametrize("name", CASES)
def test_an_arbitrary_option_gives_a_graph_or_a_graphir_error(name, rounds=10):
    rng, built = random.Random(name), 0
    for _ in range(rounds):
        n = CASES[name]()
        entry = rng.choice([each for each in n.layers if "options" in each["layer"]])
        options = schema.LAYERS[entry["layer type"]].get("options", {"none": Scalar("I")})
        key = rng.choice(list(options))
        entry["layer"]["options"][key] = arbitrary(options[key], rng)
        with contextlib.suppress(gi.GraphirError):
            built += bool(gi.load(n.pack()).outputs)
    assert built
