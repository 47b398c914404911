import numpy as np
import pytest

from graphir.backends.cpu_simd.native.dots import Dot, narrow_dot
from graphir.backends.cpu_simd.planning.integers.weights import Layout, Method, narrowed
from graphir.backends.cpu_simd.target import target_named
from graphir.tensor import DType


def largest_16_bit_sum(weights, parts):
    """Over all inputs, for weights [..., parts * steps, lanes, 4]."""
    pairs = weights.astype(int).reshape(-1, parts, weights.shape[-2], 2, 2)
    return 255 * max(np.maximum(side, 0).sum((1, 4)).max() for side in (pairs, -pairs))


@pytest.mark.parametrize("parts", [1, 2])
def test_every_dot_is_safe_and_they_add_up_to_the_weights(parts):
    weights = np.random.default_rng(0).choice([-255, -128, -64, 0, 1, 65, 127, 255], (1, 16, 1, 40))
    layout = Layout(weights.shape, 8, Method(narrow_dot(parts), DType.INT8))

    kept, (vectors, steps, excess) = layout.split(weights)

    assert largest_16_bit_sum(kept, parts) < 2**15
    assert largest_16_bit_sum(excess, 1) < 2**15
    np.add.at(total := kept.astype(int), (vectors, steps), excess)
    np.testing.assert_array_equal(total.swapaxes(1, 2).reshape(weights.shape), weights)


@pytest.mark.parametrize(("largest", "depth"), [(32, 8), (64, 4), (127, 2)])
def test_smaller_weights_get_deeper_dots(largest, depth):
    weights = np.random.default_rng(0).choice([-largest, largest], (32, 1, 64)).astype(np.int8)
    words = Method(Dot(DType.INT16, 2), DType.INT8)

    assert narrowed(words, target_named("avx2"), weights).dot.depth == depth
