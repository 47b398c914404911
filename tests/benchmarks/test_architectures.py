import numpy as np
import onnx
import onnxruntime
import pytest

import graphir as gi
from benchmarks.architectures import MAIN, MORE
from benchmarks.files import build


@pytest.fixture(scope="module", params=MAIN + MORE, ids=lambda network: network.__name__)
def case(request, tmp_path_factory):
    """A seeded network's file, an input, and ONNX Runtime's outputs for it."""
    path = tmp_path_factory.mktemp("network") / "model.onnx"
    onnx.save(build(request.param), path)
    session = onnxruntime.InferenceSession(path)
    x = np.random.default_rng(0).standard_normal(session.get_inputs()[0].shape, np.float32)
    expected, for_another = (session.run(None, {"input": given}) for given in (x, -x))
    # If the activations died on the way, a fault in an early layer would not show.
    for y, other in zip(expected, for_another, strict=True):
        assert np.abs(y - other).max() > 3e-3 * np.ptp(y)
    yield path, x, expected
    path.unlink()


@pytest.mark.parametrize("backend", ["ref", "cpu_simd"])
def test_whole_networks_agree_with_onnx_runtime(case, backend):
    path, x, expected = case

    outputs = gi.compile(path, backends=[backend]).run({"input": x})

    for y, right in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(y, right, rtol=0, atol=1e-4 * np.ptp(right), strict=True)
