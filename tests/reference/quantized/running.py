"""Runs one layer on `ref`, on tensors made from codes."""

import numpy as np

from graphir.reference.dispatch import StoredTensor, compute
from graphir.tensor import Quantization, TensorInfo


def tensor(codes, dtype, scale=None, zero_point=0, axis=None):
    codes = np.asarray(codes).astype(dtype)
    quantization = None if scale is None else Quantization(scale, zero_point, axis)
    return StoredTensor(codes, TensorInfo(codes.shape, dtype, quantization))


def random_tensor(rng, shape, dtype, scale, zero_point=0, axis=None):
    limits = np.iinfo(dtype)
    return tensor(rng.integers(limits.min, limits.max + 1, shape), dtype, scale, zero_point, axis)


def run(layer, *inputs):
    (info,) = layer.infer(*(x.info for x in inputs))
    (codes,) = compute(layer, inputs, [info])
    assert (codes.shape, codes.dtype) == (info.shape, info.dtype.numpy)
    return codes
