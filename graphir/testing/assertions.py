"""The checks that the kit's tests are made of."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from unittest import SkipTest

import numpy as np

from graphir.backends import Backend, get_backend
from graphir.graph import Graph
from graphir.graph.sizing import free_symbols
from graphir.reference.closeness import mismatch
from graphir.runtime.arguments import as_input
from graphir.runtime.compiling.staging import is_driven
from graphir.tensor import Array
from graphir.testing.builder_code import builder_code
from graphir.testing.comparing import check_calls, check_results, compile_for, computing_nodes
from graphir.testing.shrinking import Example, shrunk


def assert_close(
    actual: Any, expected: Any, *, tolerance: float | None = None, steps: int = 0
) -> None:
    """Asserts that two arrays agree, or two dicts or tuples of them, as models return.

    Shapes and types must be equal, and so must NaN and infinity. A float may be off by
    `tolerance` (by default its type's, in TOLERANCES) times the sum of its own size and the
    tensor's root mean square. An integer may be off by `steps`.
    """
    __tracebackhide__ = True
    found, wanted = _by_name(actual), _by_name(expected)
    if list(found) != list(wanted):
        raise AssertionError(f"got {list(found)}, expected {list(wanted)}")
    for name, y in wanted.items():
        if fault := mismatch(found[name], y, tolerance=tolerance, steps=steps):
            raise AssertionError(f"{name}: {fault}")


def _by_name(results: Any) -> dict[str, Array]:
    if isinstance(results, Mapping):
        return {f"output {name!r}": np.asarray(y) for name, y in results.items()}
    if isinstance(results, Sequence) and results and isinstance(results[0], np.ndarray):
        return {f"output {index}": np.asarray(y) for index, y in enumerate(results)}
    return {"the array": np.asarray(results)}


def assert_matches_ref(
    backend: str | Backend, graph: Graph, inputs: Mapping[str, Any], *, exact: bool = False
) -> None:
    """Asserts that the backend computes what `ref` does, and keeps to its own memory.

    No pass runs first. Layers that the backend declines go to `ref`; if that is all of them, the
    test is skipped. A failure comes with the smallest graph that shows it, as builder code,
    unless the graph has open sizes, branches or loops.
    """
    __tracebackhide__ = True
    if free_symbols(graph) or any(map(is_driven, graph)):
        return check_calls(backend, graph, [inputs], exact=exact)
    tested = get_backend(backend)

    def check(example: Example) -> None:
        results = compile_for(tested, example.graph, exact=exact).run(example.inputs)
        check_results(example.graph, example.inputs, results, exact=exact)

    def fails_with(error: Exception, example: Example) -> bool:
        try:
            check(example)
        except Exception as again:
            return type(again) is type(error)
        return False

    arrays = {name: as_input(name, x.info, inputs.get(name)) for name, x in graph.inputs.items()}
    example = Example(graph, arrays)
    try:
        check(example)
    except SkipTest:
        raise
    except Exception as error:
        still_fails = partial(fails_with, error)
        smallest = shrunk(example, still_fails)
        counts = [len(computing_nodes(each.graph)) for each in (smallest, example)]
        code = builder_code(smallest, still_fails)
        error.add_note("\nThe smallest graph that fails has {} of the {} layers:".format(*counts))
        error.add_note(f"\n{code}assert_matches_ref({tested.name!r}, graph, inputs, {exact=})")
        raise
