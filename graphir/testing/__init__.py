"""The test kit for backends: `pytest --pyargs graphir.testing --backend NAME`.

`docs/backends.md` describes it. The names here serve tests of your own, and need no pytest.
"""

from graphir.reference.closeness import TOLERANCES
from graphir.testing.assertions import assert_close, assert_matches_ref
from graphir.testing.open_graphs import random_open_graph
from graphir.testing.random_graphs import random_graph

__all__ = ["TOLERANCES", "assert_close", "assert_matches_ref", "random_graph", "random_open_graph"]
