"""MatMulNBits, GatherBlockQuantized and blocked DequantizeLinear, against ONNX Runtime."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import graphir as gi
from tests.frontends.onnx.files import (
    assert_agree,
    assert_matches_runtime,
    ints,
    noise,
    on_ref,
    one_operator,
    parse,
    runtime_session,
    save,
)
from tests.passes.graphs import optimised

RNG = np.random.default_rng(0)
RANGES = {"int4": (-8, 8), "uint4": (0, 16), "int8": (-128, 128), "uint8": (0, 256)}


def codes(shape, kind="uint8"):
    return RNG.integers(*RANGES[kind], shape).astype(getattr(ml_dtypes, kind, kind))


def matmul_n_bits(x, outputs=21, bits=4, block=32, *extras, **changes):
    blocks = outputs, -(-x.shape[-1] // block)
    b = changes.pop("b", codes((*blocks, block * bits // 8)))
    scales = changes.pop("scales", (noise(*blocks) / 2**bits).astype(x.dtype))
    attributes = {"K": x.shape[-1], "N": outputs, "bits": bits, "block_size": block} | changes
    return one_operator("com.microsoft.MatMulNBits", x, b, scales, *extras, **attributes)


def kinds(folder, model):
    return [node.layer.kind for node in optimised(gi.load(save(folder, model)))]


def assert_cpu_simd_matches(folder, model, feeds, share):
    expected = runtime_session(model.SerializeToString()).run(None, feeds)
    assert_agree(gi.compile(save(folder, model), ["cpu_simd"]).run(feeds), expected, share)


@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (4, 256), (8, 32), (2, 64)])
@pytest.mark.parametrize("zeros", ["none", "packed", "flat"])
def test_matmul_n_bits(tmp_path, bits, block, zeros):
    x, blocks = noise(2, 3, 150), -(-150 // block)
    packed = codes((21, -(-blocks * bits // 8)))
    points = {"none": None, "packed": packed, "flat": packed.ravel()}[zeros]
    model = matmul_n_bits(x, 21, bits, block, points, None, noise(21))
    assert_matches_runtime(tmp_path, model, {"x": x})


def test_zero_points_may_be_floats_and_scales_flat(tmp_path):
    x = noise(64)
    model = matmul_n_bits(x, 21, 4, 32, noise(21, 2) + 8, scales=noise(42))
    assert_matches_runtime(tmp_path, model, {"x": x})
    assert_cpu_simd_matches(tmp_path, model, {"x": x}, 1e-4)


@pytest.mark.parametrize(
    ("level", "dtype", "share"), [(0, "f4", 1e-4), (4, "f4", 1e-2), (0, "f2", 2e-3)]
)
def test_the_input_is_rounded_only_as_far_as_the_file_allows(tmp_path, level, dtype, share):
    x = noise(5, 256).astype(dtype)
    assert_cpu_simd_matches(tmp_path, matmul_n_bits(x, accuracy_level=level), {"x": x}, share)


@pytest.mark.parametrize(
    ("extras", "changes", "message"),
    [
        ((), {"scales": noise(21, 3)}, r"scales of shape \(21, 2\)"),
        ((), {"scales": noise(2, 21)}, r"scales of shape \(21, 2\)"),
        ((), {"b": codes((21, 2, 15))}, r"codes of shape \(21, 2, 16\)"),
        ((), {"b": codes((21, 2, 16), "int8")}, "plain uint8"),
        ((), {"K": 65}, "K is 65"),
        ((), {"block_size": 0}, "block must be positive"),
        ((), {"weight_prepacked": 1}, "weight_prepacked"),
        ((codes(20),), {}, r"zero points of shape \(21, 1\)"),
        ((None, np.arange(64, dtype=np.int32) % 2), {}, "g_idx reorders"),
        ((None, None, noise(20)), {}, "N is 21"),
    ],
)
def test_parts_that_do_not_fit_are_refused_at_load(tmp_path, extras, changes, message):
    with pytest.raises(gi.GraphirError, match=message):
        gi.load(save(tmp_path, matmul_n_bits(noise(1, 64), 21, 4, 32, *extras, **changes)))


def gather(indices, *stored, **attributes):
    model = one_operator(
        "com.microsoft.GatherBlockQuantized", indices, *stored, opset=21, **attributes
    )
    model.graph.node[0].input[:2] = ["w0", "x"]
    return model


@pytest.mark.parametrize(("bits", "has_zeros"), [*itertools.product([2, 4, 8], [False, True])])
def test_gather_of_packed_bytes(tmp_path, bits, has_zeros):
    ids, zeros = ints(3, -1, 0, 3).reshape(2, 2), [codes((9, -(-3 * bits // 8)))] * has_zeros
    model = gather(ids, codes((9, 5 * bits)), noise(9, 3), *zeros, bits=bits, block_size=16)
    assert_matches_runtime(tmp_path, model, {"x": ids})
    assert_cpu_simd_matches(tmp_path, model, {"x": ids}, 1e-6)


@pytest.mark.parametrize("kind", ["int4", "uint4"])
@pytest.mark.parametrize(
    ("along", "blocked", "has_zeros"), [(0, 1, 0), (0, -1, 1), (1, 0, 1), (1, 1, 0)]
)
def test_gather_of_nibbles(tmp_path, kind, along, blocked, has_zeros):
    ids, blocks = ints(3, -1, 20), (35, 3) if blocked else (3, 35)
    stored = codes((35, 35), kind), noise(*blocks), *[codes(blocks, kind)] * has_zeros
    model = gather(ids, *stored, block_size=16, gather_axis=along, quantize_axis=blocked)
    assert_matches_runtime(tmp_path, model, {"x": ids})


@pytest.mark.parametrize("kind", RANGES)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_product_with_weights_dequantized_by_blocks_keeps_them_packed(tmp_path, kind, has_zeros):
    model = parse(
        f"""(float[3,75] x) => (float[3,21] y) {{
            real = DequantizeLinear<axis=0, block_size=32>(w, scales{", zeros" * has_zeros})
            y = MatMul(x, real)
        }}""",
        opset=21,
        w=codes((75, 21), kind),
        scales=noise(3, 21),
        zeros=codes((3, 21), kind),
    )
    assert_matches_runtime(tmp_path, model, {"x": noise(3, 75)})
    assert_cpu_simd_matches(tmp_path, model, {"x": noise(3, 75)}, 1e-4)
    nodes = optimised(gi.load(save(tmp_path, model)))
    assert [n.layer.bits for n in nodes if n.layer.kind == "BlockProduct"] == [int(kind[-1])]


@pytest.mark.parametrize("axis", [0, 1])
def test_nibbles_with_a_scale_for_each_channel(tmp_path, axis):
    model = parse(
        f"""(float[3,75] x) => (float[3,75] y) {{
            real = DequantizeLinear<axis={axis}>(w, scales, zeros)
            y = MatMul(x, real)
        }}""",
        opset=21,
        w=codes((75, 75), "uint4"),
        scales=np.abs(noise(75)),
        zeros=codes(75, "uint4"),
    )
    assert_cpu_simd_matches(tmp_path, model, {"x": noise(3, 75)}, 1e-4)
    assert ("BlockProduct" in kinds(tmp_path, model)) == (axis == 1)


@pytest.mark.parametrize("block", [3, 4, 100])
def test_blocks_of_any_size_along_any_axis(tmp_path, block):
    model = parse(
        f"""(float[5,7,3] x) => (float[5,7,3] y) {{
            real = DequantizeLinear<axis=1, block_size={block}>(w, scales)
            y = Add(x, real)
        }}""",
        opset=21,
        w=codes((5, 7, 3), "int4"),
        scales=noise(5, -(-7 // block), 3),
    )
    assert_matches_runtime(tmp_path, model, {"x": noise(5, 7, 3)})


def test_nibbles_are_never_taken_for_bytes(tmp_path):
    model = one_operator("QuantizeLinear", noise(4), np.float32(1), codes((), "int4"), opset=21)
    with pytest.raises(gi.UnsupportedError, match="only as weights to dequantize"):
        on_ref(tmp_path, model)


def test_a_graph_with_blocks_saves(tmp_path):
    x = noise(2, 64)
    path = save(tmp_path, matmul_n_bits(x))
    gi.save(gi.load(path), tmp_path / "m.gir")
    np.testing.assert_array_equal(gi.compile(tmp_path / "m.gir")(x), gi.compile(path)(x))


@pytest.mark.parametrize("depth", [64, 50])
def test_the_file_may_leave_the_depth_open(tmp_path, depth):
    x = noise(3, depth)
    model = matmul_n_bits(x)
    for name, size in zip("mk", model.graph.input[0].type.tensor_type.shape.dim, strict=True):
        size.dim_param = name
    assert_cpu_simd_matches(tmp_path, model, {"x": x}, 1e-4)
    with pytest.raises(gi.GraphirError, match="63"):
        gi.compile(save(tmp_path, model))(noise(3, 63))
