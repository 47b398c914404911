"""Weights that are quantized by blocks, whose scales are tensors of their own."""

from collections.abc import Sequence

import numpy as np

from graphir.errors import FileError, error_context
from graphir.frontends.block_weights import dequantized_blocks
from graphir.frontends.tflite.tensors import FileTensor
from graphir.graph import Graph, Value
from graphir.tensor import Array


def dequantized(graph: Graph, weights: FileTensor, tensors: Sequence[FileTensor]) -> Value:
    """Their float32 values. The passes keep them packed for a product or a lookup."""
    codes, blocks = weights.data, weights.blocks
    assert codes is not None and blocks is not None

    def parameter(name: str, index: int) -> Array:
        if not 0 <= index < len(tensors) or (data := tensors[index].data) is None:
            raise FileError(f"its {name} are tensor {index}, which holds no data")
        is_flat = data.ndim == 1 and not data.size % max(1, codes[..., 0].size)
        return data.reshape(*codes.shape[:-1], -1) if is_flat else data

    with error_context(f"tensor {weights.name!r}"):
        scales, zeros = parameter("scales", blocks.scales).astype(np.float32), None
        if blocks.zero_points >= 0:
            given = parameter("zero points", blocks.zero_points)
            if (
                given.dtype.kind not in "iu"
                or ((zeros := given.astype(codes.dtype)) != given).any()
            ):
                raise FileError(f"its zero points do not fit {weights.type_name}")
        return dequantized_blocks(graph, codes, scales, zeros, codes.ndim - 1, blocks.size)
