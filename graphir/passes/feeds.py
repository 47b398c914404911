"""Makes up the sizes and the inputs at which a pass is checked."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from graphir.errors import InputError, OpenSizeError
from graphir.graph import Graph
from graphir.graph.sizing import conditions_of, free_symbols, with_sizes
from graphir.sizes import Sizes, as_symbol, symbols_of
from graphir.tensor import Array

_DRAWS = 20
# Networks for pictures want their sides long, and often multiples of 32.
_ROUND_SIZES = (32, 64, 128, 256)


def given_for(graph: Graph, given: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
    """The arrays by input. A stage or a body has numbered inputs, some of them the model's."""
    if all(x.node.name.partition("/input")[1] for x in graph.inputs.values()):
        return {n: np.asarray(given[x.name]) for n, x in graph.inputs.items() if x.name in given}
    if unknown := [name for name in given if name not in graph.inputs]:
        raise InputError(f"there is no input {unknown[0]!r}; the graph takes {list(graph.inputs)}")
    return {name: np.asarray(x) for name, x in given.items()}


def fitting_sizes(graph: Graph, given: Mapping[str, Array]) -> dict[str, int]:
    """Values for the open sizes that all layers take: those of the given inputs, or small ones."""
    told = {
        symbol.name: size
        for name, x in given.items()
        for symbol, size in zip(map(as_symbol, graph.inputs[name].shape), x.shape, strict=False)
        if symbol
    }
    if not (names := sorted(each.name for each in free_symbols(graph) if each.name not in told)):
        return told
    known = free_symbols(graph)
    conditions = [each for each in conditions_of(graph) if symbols_of(each.excess) <= known]
    for candidate in _candidates(graph, names):
        if all(each.holds(candidate | told) for each in conditions):
            return candidate | told
    raise OpenSizeError(f"checked() finds no values for {names} that fit; give it inputs", names)


def made_up_feed(
    graph: Graph, given: Mapping[str, Array], sizes: Sizes, is_signed: bool, span: float = 1
) -> dict[str, Array]:
    rng, feed = np.random.default_rng(0), {}
    for name, value in graph.inputs.items():
        info = with_sizes(value.info, sizes)
        data: Any = rng.integers(0, 2, info.shape)  # Valid as indices and as masks.
        if name in given:
            if (data := given[name]).shape != info.shape:
                raise InputError(f"input {name!r} has shape {data.shape}, but must be {info}")
        elif info.dtype.is_float:
            data = rng.uniform(-span if is_signed else 0, span, info.shape)
        elif info.quantization or info.dtype in ("int8", "uint8"):
            limits = np.iinfo(info.dtype.numpy)
            data = rng.integers(limits.min, limits.max, info.shape)
        feed[name] = np.asarray(data).astype(info.dtype.numpy)
    return feed


def _candidates(graph: Graph, names: list[str]) -> Iterator[dict[str, int]]:
    """Unequal ones first, as they show more. A first axis is likely a batch, and stays short."""
    rng = np.random.default_rng(0)
    for _ in range(_DRAWS):
        yield {name: int(rng.integers(2, 10)) for name in names}
    batches = {str(x.shape[0]) for x in graph.inputs.values() if x.info.rank > 1}
    for size in _ROUND_SIZES:
        yield {name: 2 if name in batches else size for name in names}
