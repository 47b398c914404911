"""Products with block-quantized weights."""

import pytest

import graphir as gi
from graphir.backends.cl.constants import Constants
from tests.backends.cpu_simd.test_narrow_weights import (
    assert_near,
    assert_one_program_serves_any_rows,
    block_case,
)


@pytest.mark.parametrize(
    ("name", "rows"), [("symmetric", 1), ("bytes", 3), ("crumbs", 2), ("zero_points", 23)]
)
def test_weights_stay_packed_on_the_device(name, rows, monkeypatch):
    sizes, upload = [], Constants.upload

    def counted(self, arrays):
        sizes.extend(each.nbytes for each in arrays)
        return upload(self, arrays)

    monkeypatch.setattr(Constants, "upload", counted)
    graph, feeds, expected, _ = block_case(name, rows)

    assert_near(gi.compile(graph, ["cl"]).run(feeds), expected, 2e-5)
    stored = [node.output.constant for node in graph if node.layer.kind == "Constant"]
    assert sum(sizes) < 1.1 * sum(each.nbytes for each in stored)


def test_one_program_serves_any_rows():
    assert_one_program_serves_any_rows("cl")
