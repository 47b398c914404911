"""Runs the numpy code that a custom layer brings, and checks what it returns."""

from collections.abc import Sequence

import numpy as np

from graphir.errors import GraphError
from graphir.layers import Custom, Layer
from graphir.tensor import Array, TensorInfo


def brings_kernel(layer: Layer) -> bool:
    return isinstance(layer, Custom) and type(layer).compute is not Custom.compute


def custom_results(
    layer: Custom, inputs: Sequence[Array], outputs: Sequence[TensorInfo]
) -> tuple[Array, ...]:
    views = [np.asarray(x).view() for x in inputs]
    for view in views:
        view.flags.writeable = False  # It may be the caller's array, or another layer's input.
    returned = layer.compute(*views)
    results = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
    found = [y.shape if isinstance(y, np.ndarray | np.generic) else y for y in results]
    if found != (promised := [info.shape for info in outputs]):
        raise GraphError(
            f"{type(layer).__name__}.compute() gave {found}, but infer() promised arrays of "
            f"the shapes {promised}"
        )
    return results
