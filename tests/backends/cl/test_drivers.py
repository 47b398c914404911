"""What OpenCL leaves to the driver: rounding, contraction and the size of a work-group.

`.ci/platforms mesa` runs these on a second driver, which has no float64 and rounds loosely.
"""

import subprocess
import sys

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cl import ClBackend
from graphir.backends.cl.program import program_source

# The worst that a conforming driver may do, which the prelude has to mend.
SLOPPY = """
#undef DRIVER_ROUNDS
static inline float off(float x, int by) { return isnormal(x) ? as_float(as_int(x) + by) : x; }
static inline float sloppy_root(float x) { return off(sqrt(x), ERROR); }
#undef sqrt
#define sqrt sloppy_root
"""
ARITHMETIC = """
kernel void both(global float* x, global float* y) {
    const int at = get_global_id(0);
    y[at] = rounded_quotient(x[at], y[at]);
    x[at] = rounded_root(x[at]);
}
"""


def awkward_pairs():
    """Whole numbers, mantissas at both ends, special values, and random ones of any size."""
    rng = np.random.default_rng(0)
    ends = np.int32(0x3F800000 + np.r_[-40:40, 0x7FFFD8:0x800028]).view(np.float32)
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -3, 3e38, -2e38, 2e-38])
    grids = [np.meshgrid(each, each) for each in (np.float32(np.r_[1:256]), ends, special)]
    grids.append(rng.standard_normal((2, 200_000)) * 2.0 ** rng.integers(-50, 50, (2, 200_000)))
    return [np.float32(np.concatenate([grid[at].ravel() for grid in grids])) for at in (0, 1)]


def assert_same_bits(found, wanted):
    """A device may flush denormals, and NaNs have any sign."""
    tiny = (wanted != 0) & (abs(wanted) < np.finfo(np.float32).tiny)
    np.testing.assert_array_equal(found[~tiny], wanted[~tiny])
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(wanted[numbers]))


@pytest.mark.parametrize("error", [-3, 3])
def test_quotients_and_roots_are_mended_where_the_driver_rounds_loosely(backend, error):
    import pyopencl.array

    prelude = program_source([])[0]
    assert prelude.count("= 1 / b") == 1
    source = SLOPPY + prelude.replace("= 1 / b", "= off(1 / b, ERROR)") + ARITHMETIC
    program = backend._device.build(f"#define ERROR {error}\n{source}")
    x, y = awkward_pairs()
    roots, quotients = (pyopencl.array.to_device(backend.queue, each) for each in (x, y))

    program.both(backend.queue, x.shape, None, roots.data, quotients.data)

    with np.errstate(all="ignore"):
        assert_same_bits(quotients.get(), x / y)
        assert_same_bits(roots.get(), np.sqrt(x))


def test_layers_divide_and_take_roots_as_ieee_754_does():
    x, y = awkward_pairs()
    b = gi.GraphBuilder()
    above, below = b.input("x", x.shape), b.input("y", y.shape)
    b.output("quotient", above / below)
    b.output("root", b.sqrt(above))
    b.output("one", b.binary("floor_div", b.input("whole", (255,)), b.input("same", (255,))))
    b.output("mean", b.mean(b.input("row", (41,)), 0))
    whole = np.float32(np.r_[1:256])
    feeds = {"x": x, "y": y, "whole": whole, "same": whole, "row": np.ones(41, np.float32)}

    found = gi.compile(b.build(), ["cl"], exact=True).run(feeds)

    with np.errstate(all="ignore"):
        assert_same_bits(found["quotient"], x / y)
        assert_same_bits(found["root"], np.sqrt(x))
    assert (set(found["one"]), found["mean"]) == ({1}, 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_is_rounded_before_it_is_added(backend, dtype):
    if dtype == "float64" and "cl_khr_fp64" not in backend.queue.device.extensions:
        pytest.skip("the device has no float64")
    x, y, z = np.random.default_rng(0).standard_normal((3, 1000)).astype(dtype)
    b = gi.GraphBuilder()
    first, second, third = (b.input(name, x.shape, dtype) for name in "xyz")
    b.output("sum", first * second + third)
    found = gi.compile(b.build(), ["cl"], exact=True)(x, y, z)
    np.testing.assert_array_equal(found, x * y + z)


@pytest.mark.parametrize("limit", [3, 192])
def test_sums_are_right_under_any_limit_on_a_work_group(backend, monkeypatch, limit):
    own = ClBackend(backend.queue.device)
    monkeypatch.setattr(own._device, "largest_group", min(limit, own._device.largest_group))
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    shapes = {"rows": (3, 1000), "columns": (1000, 3), "many": (1000, 50)}
    feeds = {name: np.float32(rng.integers(-9, 9, shape)) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        b.output(f"{name} sum", b.reduce("sum", b.input(name, shape), shape.index(1000)))

    found = gi.compile(b.build(), [own]).run(feeds)

    for name, x in feeds.items():
        np.testing.assert_array_equal(found[f"{name} sum"], x.sum(x.shape.index(1000)))


def test_the_context_outlives_the_making_of_its_queue():
    """Intel's CPU runtime frees a context that only a queue refers to."""
    code = """
import weakref, pyopencl as cl
from graphir.backends.cl import device
made = []
class Context(cl.Context):
    def __init__(self, devices):
        super().__init__(devices)
        made.append(weakref.ref(self))
def opened(self, queue, real=device.Device.__init__):
    print(made[0]() is not None)
    real(self, queue)
cl.Context, device.Device.__init__ = Context, opened
device.open_device()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr
