"""Operators that draw random numbers."""

import numpy as np

from graphir.frontends import random
from graphir.frontends.onnx.conversion import Ints, Operator, converts
from graphir.graph import Value
from graphir.layers import CumSum, Reduce, Softmax
from graphir.layers.composing import widen
from graphir.tensor import DType


@converts("RandomNormal")
def normal(
    op: Operator,
    *,
    shape: Ints,
    dtype: DType = DType.FLOAT32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return op.cast(random.normal(op.graph, shape, _whole(seed)) * scale + mean, dtype)


@converts("RandomNormalLike")
def normal_like(
    op: Operator,
    x: Value,
    *,
    dtype: DType | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return normal(op, shape=x.shape, dtype=dtype or x.info.dtype, mean=mean, scale=scale, seed=seed)


@converts("RandomUniform")
def uniform(
    op: Operator,
    *,
    shape: Ints,
    dtype: DType = DType.FLOAT32,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return op.cast(random.uniform(op.graph, shape, _whole(seed)) * (high - low) + low, dtype)


@converts("RandomUniformLike")
def uniform_like(
    op: Operator,
    x: Value,
    *,
    dtype: DType | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return uniform(op, shape=x.shape, dtype=dtype or x.info.dtype, low=low, high=high, seed=seed)


@converts("Bernoulli")
def bernoulli(
    op: Operator, chance: Value, *, dtype: DType | None = None, seed: float | None = None
) -> Value:
    wide = widen(chance)
    draws = op.cast(random.uniform(op.graph, chance.shape, _whole(seed)), wide.info.dtype)
    return op.cast(op.compare("less", draws, wide), dtype or chance.info.dtype)


@converts("Multinomial")
def multinomial(
    op: Operator,
    logits: Value,
    *,
    dtype: DType = DType.INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Value:
    batch, _ = logits.info.dims("NC")
    totals = op.add(CumSum(axis=1), op.add(Softmax(axis=1), op.cast(logits, DType.FLOAT32)))
    # Scaled by the last total, a draw never passes it, however the sums have been rounded.
    draws = random.uniform(op.graph, (batch, sample_size, 1), _whole(seed)) * totals[:, None, -1:]
    passed = op.cast(op.compare("less_equal", totals[:, None], draws), dtype)
    return op.add(Reduce(function="sum", axes=(2,)), passed)


def _whole(seed: float | None) -> int | None:
    """ONNX's seeds are floats. Different ones give different series."""
    return None if seed is None else int(np.float32(seed).view(np.uint32))
