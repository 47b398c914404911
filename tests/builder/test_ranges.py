"""A quantized result that is bounded needs a scale of its own."""

import re
import warnings

import numpy as np
import pytest

import graphir as gi

FORMULAS = {
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(),
    "log_softmax": lambda x: x - np.log(np.exp(x).sum()),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("method", FORMULAS)
def test_the_warning_names_a_quantization_that_holds_the_result(method, dtype):
    b, real = gi.GraphBuilder(), np.array([-2, 0, 1, 3], np.float32)
    x = b.quantize(b.input("x", (4,)), dtype, gi.Quantization(0.5, 100))
    with pytest.warns(UserWarning, match=method) as caught:
        assert getattr(b, method)(x).info == x.info
    assert caught[0].filename == __file__
    advice = eval(re.search(r"quantization=(.*)", str(caught[0].message))[1], vars(gi))

    with warnings.catch_warnings(action="error"):
        b.output("y", b.dequantize(getattr(b, method)(x, quantization=advice)))

    y = gi.compile(b.build(), ["ref"])(real)
    np.testing.assert_allclose(y, FORMULAS[method](real), atol=advice.scale)


def test_a_scale_that_serves_is_inherited_quietly():
    b = gi.GraphBuilder()
    x = b.input("x", (4,), "int16", gi.Quantization(1 / 4096, 0))
    with warnings.catch_warnings(action="error"):
        assert b.sigmoid(x).info == x.info
