import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.backends.cpu_simd.target import host_instruction_sets
from tests.backends.cpu_simd.integer_cases import MAKERS, case


def both(graph, feeds, target=None, **options):
    """cpu_simd's first output, and ref's."""
    backends = CpuSimdBackend(target), "ref"
    return [gi.compile(graph, backends=[each], **options).run(feeds)["y"] for each in backends]


@pytest.mark.parametrize("target", host_instruction_sets())
@pytest.mark.parametrize("name", MAKERS)
def test_exact_gives_the_bits_of_ref(name, target):
    found, expected = both(*case(name), target, exact=True)

    limits = np.iinfo(expected.dtype)
    assert ((expected > limits.min) & (expected < limits.max)).mean() > 0.5
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", MAKERS)
def test_the_default_is_within_a_step_of_ref(name):
    found, expected = both(*case(name))

    assert np.abs(found.astype(int) - expected).max() <= 1
