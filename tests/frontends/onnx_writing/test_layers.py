"""Each layer's cases, in ONNX Runtime."""

import numpy as np
import onnx.reference
import pytest

import graphir as gi
from graphir.testing import TOLERANCES, assert_close
from graphir.testing.layer_cases import CASES
from tests.frontends.onnx_writing.running import (
    CELL_STEPS,
    in_runtime,
    on_ref,
    rounding_as_onnx,
    written,
)
from tests.sampling import share

OUT_OF_REACH = {
    "reduce/mean_of_nothing/float32": "ONNX leaves it undefined",
    "pool/average_dilated/qint8": "ONNX Runtime fuses it into an operator without dilations",
    "unary/gelu_tanh/float64": "ONNX Runtime has its constants in float32",
}


def is_refused(case):
    is_convolution = isinstance(case.layer, gi.layers.Conv | gi.layers.TransposeConv)
    return (is_convolution and case.type in ("int32", "int64", "uint8")) or getattr(
        case.layer, "sigma", 0
    )


@pytest.mark.parametrize("name", share(list(CASES), 3))
def test_a_layer_gives_refs_answer(name, tmp_path):
    graph, feeds = (case := CASES[name])()
    if is_refused(case):
        with pytest.raises(gi.UnsupportedError, match=f"layer 'layer' .{case.layer.kind}"):
            written(graph, tmp_path)
        assert not list(tmp_path.iterdir())
        return
    path = written(graph, tmp_path)
    if name in OUT_OF_REACH:
        pytest.skip(OUT_OF_REACH[name])
    tolerance = None
    try:
        if "bfloat16" in name:
            raise NotImplementedError
        results = in_runtime(path, feeds)
    except Exception as error:
        # Its Python API takes no bfloat16, and it lacks many kernels for float64.
        if type(error).__name__ != "NotImplementedError" and case.type != "float64":
            raise
        # ONNX's own evaluator has attributes, and some functions, in float32.
        tolerance = TOLERANCES["float32"] if case.type == "float64" else None
        arrays = onnx.reference.ReferenceEvaluator(str(path)).run(None, feeds)
        results = dict(zip(graph.outputs, map(np.asarray, arrays), strict=True))
    for output, wanted in on_ref(rounding_as_onnx(graph), feeds).items():
        is_cell = isinstance(case.layer, gi.layers.Recurrent) and wanted.dtype == np.int16
        steps = CELL_STEPS if is_cell else int(bool(graph.outputs[output].info.quantization))
        assert_close(results[output], wanted, steps=steps, tolerance=tolerance)
