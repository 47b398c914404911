"""Conversions and integer arithmetic at the edges of every type, against ref."""

import itertools
from typing import get_args

import numpy as np
import pytest

from graphir import DType, layers
from graphir.kernel.casts import convert, stored_number
from graphir.kernel.formula import table
from graphir.layers.elementwise import BinaryFunction, Comparison
from graphir.reference.numbers import convert as ref_convert
from graphir.testing.comparing import check_results
from tests.kernel.running import TARGETS, any_values, evaluate, one_layer, run_fenced

# numpy warns of the NaNs and infinities that these tests convert on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast")

INTEGERS = [dtype for dtype in DType if dtype.is_integer]


def edges(dtype):
    """Around each power of two, and each place where a narrower float rounds the other way."""
    if not dtype.is_float:
        powers = [sign * 2**bit + n for bit in range(64) for n in (-1, 0, 1) for sign in (-1, 1)]
        return np.array([n % 2**64 for n in powers], np.uint64).astype(dtype)
    if dtype.itemsize == 2:
        return np.arange(2**16, dtype=np.uint16).view(dtype)
    ties = [1 + odd * 2.0**-bits for bits in (1, 2, 8, 11, 24) for odd in (-0.5, 0, 1, 3)]
    with np.errstate(over="ignore"):
        sizes = np.outer(2.0 ** np.arange(-40, 130), ties).astype(dtype).ravel()
    near = [np.nextafter(sizes, dtype.numpy.type(way)) for way in (0, np.inf)]
    sizes = np.concatenate([sizes, *near, np.array([0, np.nan], dtype)])
    return np.concatenate([sizes, -sizes])


def assert_converts(source, to, target):
    x = edges(source)
    with np.errstate(all="ignore"):
        # Kernels flush denormals, and bfloat16's are those of float32.
        x = x[~((x != 0) & (np.abs(x.astype(np.float64)) < 2.0**-126))]
        expected = ref_convert(x, to.numpy)

    y = evaluate(lambda x: convert(x, to), x, target=target)

    np.testing.assert_array_equal(*(z.astype(float) if to.is_float else z for z in (y, expected)))


@pytest.mark.parametrize(("source", "to"), list(itertools.permutations(DType, 2)))
def test_conversion_gives_what_ref_gives(source, to):
    assert_converts(source, to, TARGETS[0])


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("other", [DType.FLOAT16, DType.BFLOAT16, DType.UINT64, DType.UINT32])
def test_conversion_needs_no_library_on_any_target(other, target):
    for wide in (DType.FLOAT32, DType.FLOAT64):
        assert_converts(other, wide, target)
        assert_converts(wide, other, target)


@pytest.mark.parametrize("dtype", DType)
def test_a_python_number_is_stored_as_a_cast_would(dtype):
    for number in (-np.inf, -300.7, -0.5, 0.0, 2.9, 1e30, np.nan):
        with np.errstate(over="ignore"):
            assert (
                stored_number(number, dtype).tobytes() == ref_convert(number, dtype.numpy).tobytes()
            )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_layers_are_defined_for_every_input(dtype):
    rng = np.random.default_rng(0)
    small = np.array([0, 1, -1, 2, -2, 3, 7, 8, 15, 16, 31, 32, 63, 64]).astype(dtype)
    values = np.concatenate(
        [small, any_values(rng, dtype, 30), [np.iinfo(dtype).min]], dtype=dtype, casting="unsafe"
    )
    values[-2] = np.iinfo(dtype).max
    binary = [layers.Binary(function=f) for f in get_args(BinaryFunction) if f != "atan2"]
    unary = [layers.Unary(function=f) for f in ("abs", "neg", "sign", "square", "not")]
    for layer in (*binary, *(layers.Compare(function=f) for f in get_args(Comparison))):
        graph, feed = one_layer(layer, values[:, None], values)
        check_results(graph, feed, run_fenced(graph, feed))
    for layer in (*unary, layers.Clip(low=-2.5, high=1e30)):
        graph, feed = one_layer(layer, values)
        check_results(graph, feed, run_fenced(graph, feed))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "length"),
    [("int8", 256), ("uint8", 100), ("int16", 256), ("float32", 32), ("int64", 9)],
)
@pytest.mark.parametrize("count", [3, 700])
def test_tables(count, dtype, length, target):
    rng = np.random.default_rng(0)
    entries = rng.permutation(256)[:length].astype(dtype)
    index = (np.arange(count) * 37 % length).astype(np.uint8)

    assert np.array_equal(
        evaluate(lambda x: table(entries, x), index, target=target), entries[index]
    )
