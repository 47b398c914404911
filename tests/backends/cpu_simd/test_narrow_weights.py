"""Products with block-quantized and 16-bit weights, and the embeddings that share them."""

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.backends.cpu_simd.native.dots import has_bfloat16_dot
from graphir.backends.cpu_simd.planning import lowering
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.target import host_instruction_sets, host_target
from tests.backends.cpu_simd.fences import fences
from tests.frontends.onnx.files import noise
from tests.machines import IS_ARM
from tests.tools.native import run_exported

TARGETS = [name for name in host_instruction_sets() if name not in ("avx512vbmi", "avx512bf16")]
# By name: bits, block, the type of any zero points, the type that scales fit, and input bits.
BLOCKS = {
    "symmetric": (4, 32, None, "bfloat16", 8),
    "zero_points": (4, 128, "uint8", "float32", 16),
    "bytes": (8, 16, "float32", "float16", 8),
    "precise_bytes": (8, 64, None, "float32", 16),
    "crumbs": (2, 48, "uint8", "float32", 8),
}


def random_blocks(outputs, depth, bits, block, zeros=None, scale_type="float32"):
    """The stored tensors, and the weights that they stand for."""
    rng, shape = np.random.default_rng(depth), (outputs, -(-depth // block))
    codes = rng.integers(0, 2**bits, (*shape, block), np.uint8)
    scales = (rng.standard_normal(shape) / 2**bits).astype(scale_type).astype(np.float32)
    points = [rng.uniform(0, 2**bits, shape).astype(zeros)] if zeros else []
    steps = codes - (points[0][..., None].astype(float) if zeros else 2.0 ** (bits - 1))
    apart = codes.reshape(*shape, -1, 8 // bits)
    packed = np.bitwise_or.reduce(apart << np.arange(0, 8, bits, np.uint8), axis=-1)
    return [packed, scales, *points], (steps * scales[..., None]).reshape(outputs, -1)[:, :depth]


def block_case(name, rows=23, outputs=77, depth=200):
    """A graph with a residual, its feeds, the right answer, and how far rounding may move that."""
    bits, block, zeros, scale_type, input_bits = BLOCKS[name]
    stored, weights = random_blocks(outputs, depth, bits, block, zeros, scale_type)
    feeds = {"x": noise(rows, depth), "skip": noise(rows, outputs)}
    b = gi.GraphBuilder()
    x, skip = (b.input(key, each.shape) for key, each in feeds.items())
    constants = (b.constant(each, each.dtype) for each in stored)
    b.output("y", b.block_product(x, *constants, bits=bits, input_bits=input_bits) + skip)
    # Each input is off by up to half a step, at random: this is over ten standard deviations.
    step = np.abs(feeds["x"]).max() / 2 ** (input_bits - 1)
    limit = 3 * step * np.linalg.norm(weights, axis=1).max()
    return b.build(), feeds, feeds["x"] @ weights.T + feeds["skip"], limit


def half_case(dtype, rows=23, outputs=333, depth=203, given_as="float32"):
    weights = (noise(outputs, depth) / 16).astype(dtype).astype(given_as)
    x, bias = noise(rows, depth).astype(given_as), noise(outputs).astype(given_as)
    b = gi.GraphBuilder()
    b.output("y", b.tanh(b.fully_connected(b.input("x", x.shape, given_as), weights, bias)))
    expected = np.tanh(x.astype(float) @ weights.astype(float).T + bias.astype(float))
    return b.build(), {"x": x}, expected, 1e-5


def assert_near(found, expected, limit):
    np.testing.assert_allclose(found["y"].astype(float), expected, rtol=0, atol=limit)


@pytest.fixture
def packed_bytes(monkeypatch):
    """The size of everything that cpu_simd packs."""
    sizes, allocate = [], WeightStore._allocate

    def counted(self, count):
        sizes.append(count)
        return allocate(self, count)

    monkeypatch.setattr(WeightStore, "_allocate", counted)
    return sizes


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_give_the_product_with_their_real_values(name, target):
    graph, feeds, expected, limit = block_case(name)
    with fences():
        assert_near(gi.compile(graph, [CpuSimdBackend(target)]).run(feeds), expected, limit)


@pytest.mark.parametrize("name", ["symmetric", "bytes"])
def test_exact_does_not_round_the_input(name):
    graph, feeds, expected, _ = block_case(name)
    assert_near(gi.compile(graph, ["cpu_simd"], exact=True).run(feeds), expected, 2e-5)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["symmetric", "zero_points", "precise_bytes"])
def test_the_largest_codes_and_inputs_do_not_overflow(name, target):
    bits, block, _, _, input_bits = BLOCKS[name]
    b = gi.GraphBuilder()
    codes = b.constant(np.full((3, 256 // block, block * bits // 8), 255), "uint8")
    x, scales = b.input("x", (2, 256)), np.ones(codes.shape[:2], np.float32)
    b.output("y", b.block_product(x, codes, scales, bits=bits, input_bits=input_bits))

    y = gi.compile(b.build(), [CpuSimdBackend(target)])(np.float32([[1], [-1]]).repeat(256, 1))

    np.testing.assert_allclose(y, np.outer([256, -256], [2 ** (bits - 1) - 1] * 3), rtol=1e-6)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_float32_weights_that_fit_16_bits_are_kept_so(dtype, target, packed_bytes):
    graph, feeds, expected, limit = half_case(dtype)
    with fences():
        assert_near(gi.compile(graph, [CpuSimdBackend(target)]).run(feeds), expected, limit)
    assert sum(packed_bytes) < 2.2 * 333 * 203


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_half_precision_model_keeps_its_weights_so(dtype, packed_bytes):
    graph, feeds, expected, _ = half_case(dtype, given_as=dtype)
    assert_near(gi.compile(graph, ["cpu_simd"]).run(feeds), expected, 1e-2)
    assert sum(packed_bytes) < 2.2 * 333 * 203


def test_bfloat16_precision_rounds_both_factors_where_that_is_quicker():
    x, weights, b = noise(29, 203), noise(333, 203), gi.GraphBuilder()
    b.output("y", b.fully_connected(b.input("x", x.shape), weights))

    with fences():
        found = gi.compile(b.build(), ["cpu_simd"], precision="bfloat16").run({"x": x})

    dtype = "bfloat16" if has_bfloat16_dot(host_target()) else "float32"
    x, weights = (each.astype(dtype).astype(float) for each in (x, weights))
    assert_near(found, x @ weights.T, 2e-4)


def test_one_weight_that_needs_32_bits_keeps_them():
    weights = np.ones((600, 400), np.float32)
    weights[-1, -1] += 2.0**-20
    b = gi.GraphBuilder()
    b.output("y", b.fully_connected(b.input("x", (400,)), weights))
    assert gi.compile(b.build())(np.eye(400, dtype=np.float32)[-1])[-1] == weights[-1, -1]


@pytest.mark.parametrize(
    "make", [lambda n: block_case("symmetric", n), lambda n: half_case("bfloat16", n)]
)
def test_a_row_has_the_same_bits_among_any_rows_on_any_threads(make):
    graph, feeds, expected, limit = make(601)
    # With AMX, few rows and many have different kernels.
    vectors = [CpuSimdBackend(next(name for name in host_instruction_sets() if name != "amx"))]
    whole = gi.compile(graph, vectors, threads=1).run(feeds)
    assert_near(whole, expected, limit)
    for rows, threads in [(1, 1), (1, 3), (2, 2), (15, 2), (64, 2), (100, 3), (601, 2)]:
        some = {name: x[:rows] for name, x in feeds.items()}
        found = gi.compile(make(rows)[0], vectors, threads=threads).run(some)
        np.testing.assert_array_equal(found["y"], whole["y"][:rows])


@pytest.mark.parametrize("large", [3e3, 1e5, 1e20])
def test_small_features_survive_beside_a_large_one(large):
    (codes, scales), weights = random_blocks(70, 250, 4, 32)
    x, b = noise(15, 250), gi.GraphBuilder()
    x[[2, 14], 0], weights[:, 0], codes[:, 0, 0] = large, 0, codes[:, 0, 0] & 0xF0 | 8
    b.output("y", b.block_product(b.input("x", x.shape), b.constant(codes, "uint8"), scales))

    with fences():
        y = gi.compile(b.build(), ["cpu_simd"])(x)

    np.testing.assert_allclose(y, x @ weights.T, rtol=0, atol=1e-3)
    np.testing.assert_allclose(y[[2, 14]], x[[2, 14]] @ weights.T, rtol=0, atol=2e-5)


def test_a_nan_spoils_only_its_own_row_and_zeros_stay_zeros():
    graph, feeds, expected, limit = block_case("symmetric")
    x = feeds["x"].copy()
    x[0, 5], x[1, 199], x[2] = np.nan, np.inf, 0

    y = gi.compile(graph).run(feeds | {"x": x})["y"]

    assert not np.isfinite(y[:2]).any()
    np.testing.assert_array_equal(y[2], feeds["skip"][2])
    np.testing.assert_allclose(y[3:], expected[3:], atol=limit)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_tied_embedding_is_stored_once(dtype, packed_bytes):
    table, ids = noise(1001, 96).astype(dtype).astype(np.float32), np.int64([[0, 1000, -3, 33]])
    b = gi.GraphBuilder()
    rows = b.gather(table, b.input("ids", ids.shape, "int64"))
    b.output("rows", rows)
    b.output("y", b.matmul(rows, np.ascontiguousarray(table.T)))
    model = gi.compile(b.build(), ["cpu_simd"])

    found = model.run({"ids": ids})

    np.testing.assert_array_equal(found["rows"], table[ids])
    assert_near(found, table[ids] @ table.T, 1e-4)
    assert sum(packed_bytes) < 1.1 * table.size * np.dtype(dtype).itemsize
    with pytest.raises(gi.InputError, match="out of range for an axis of size 1001"):
        model.run({"ids": ids + 1})


@pytest.mark.parametrize(("depth", "block", "copies"), [(500, 32, 1), (512, 256, 1), (300, 256, 2)])
def test_a_tied_embedding_in_blocks(depth, block, copies, packed_bytes):
    stored, weights = random_blocks(301, depth, 4, block, "uint8")
    ids, b = np.int32([300, 0, 47]), gi.GraphBuilder()
    constants = [b.constant(each, each.dtype) for each in stored]
    rows = b.gather(b.dequantize_blocks(*constants, size=depth), b.input("ids", (3,), "int32"))
    b.output("rows", rows)
    b.output("y", b.block_product(rows, *constants))

    with fences():
        found = gi.compile(b.build(), ["cpu_simd"]).run({"ids": ids})

    np.testing.assert_allclose(found["rows"], weights[ids], rtol=1e-6)
    assert_near(found, weights[ids] @ weights.T, 1e-2)
    assert sum(packed_bytes) < (copies + 0.6) * stored[0].size


def test_an_embedding_that_fits_16_bits_is_kept_so(packed_bytes):
    table, ids = noise(1001, 96).astype("bfloat16").astype(np.float32), np.int64([5, -1])
    b = gi.GraphBuilder()
    b.output("y", b.gather(table, b.input("ids", ids.shape, "int64")))
    np.testing.assert_array_equal(gi.compile(b.build(), ["cpu_simd"])(ids), table[ids])
    assert table.nbytes / 2 <= sum(packed_bytes) < 0.55 * table.nbytes


@pytest.mark.parametrize("target", ["neon", "neon_dot", "neon_bf16"])
def test_on_arm(tmp_path, target):
    if IS_ARM:
        pytest.skip("the other tests run on this CPU's own targets")
    cases = [*map(block_case, BLOCKS), half_case("bfloat16"), half_case("float16")]
    halves = (*half_case("bfloat16", given_as="bfloat16")[:3], 1e-2)
    cases = {"neon": cases[:1], "neon_dot": cases, "neon_bf16": [halves]}[target]
    results = run_exported(tmp_path, [(graph, [feeds]) for graph, feeds, *_ in cases], target)
    for (*_, expected, limit), [(status, found)] in zip(cases, results, strict=True):
        assert status == 0
        assert_near(found, expected, limit)


@pytest.mark.parametrize("target", TARGETS)
def test_a_lone_row_of_codes_in_a_model_too_large_for_the_cache(target, monkeypatch):
    monkeypatch.setattr(lowering, "_MOST_CACHED_BYTES", 0)
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    x, w = rng.integers(0, 256, (1, 200), np.uint8), rng.integers(-128, 128, (77, 200), np.int8)
    codes = b.input("x", x.shape, "uint8"), b.constant(w, "int8")
    b.output("y", b.fully_connected(*(b.cast(each, "int32") for each in codes)))
    with fences():
        y = gi.compile(b.build(), [CpuSimdBackend(target)])(x)
    np.testing.assert_array_equal(y, x.astype(int) @ w.T)


def test_the_scales_of_a_dynamically_quantized_product_join_its_epilogue():
    x, scales, b = noise(3, 40), noise(19), gi.GraphBuilder()
    w = np.random.default_rng(0).integers(-128, 128, (19, 40), np.int8)
    codes, scale, zero = b.dynamic_quantize(b.input("x", x.shape))
    steps = b.cast(codes, "int32") - b.cast(zero, "int32")
    sums = b.fully_connected(steps, b.cast(b.constant(w, "int8"), "int32"))
    b.output("y", b.cast(sums, "float32") * (scale * scales))
    model, reference = (gi.compile(b.build(), [name]) for name in ("cpu_simd", "ref"))

    assert len(model.placement) == 2
    np.testing.assert_array_equal(model(x), reference(x))


def assert_one_program_serves_any_rows(backend):
    """A decoder in little: a tied embedding in blocks, and a layer of bfloat16 between its uses."""
    stored, table = random_blocks(301, 500, 4, 32, "uint8")
    dense, b = (noise(500, 500) / 32).astype("bfloat16").astype(np.float32), gi.GraphBuilder()
    constants = [b.constant(each, each.dtype) for each in stored]
    ids = b.input("ids", ("batch", "length"), "int64")
    rows = b.gather(b.dequantize_blocks(*constants, size=500), ids)
    b.output("y", b.block_product(b.fully_connected(rows, dense) + rows, *constants))
    model = gi.compile(b.build(), [backend], threads=2)

    for shape in [(1, 1), (2, 7), (1, 0), (3, 50)]:
        ids = np.random.default_rng(0).integers(301, size=shape)
        assert_near(model.run({"ids": ids}), (table[ids] @ dense.T + table[ids]) @ table.T, 1e-2)
    assert not model._source.reasons


def test_one_program_serves_any_rows():
    assert_one_program_serves_any_rows("cpu_simd")
