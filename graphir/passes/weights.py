"""Rules that fold constant arithmetic, and a change of layout, into weights and biases."""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np

from graphir.graph import Node, Value
from graphir.layers import (
    BatchNorm,
    Binary,
    Conv,
    FullyConnected,
    Reshape,
    Transpose,
    TransposeConv,
)
from graphir.passes.matching import is_per_channel, is_wide_float
from graphir.passes.orders import identity, inverse
from graphir.rewriting.rules import Rewriter, rule
from graphir.tensor import Array

# Larger weights are not copied for one of several users: memory would grow with each.
_LARGEST_SHARED_BYTES = 1 << 20


@attrs.frozen
class _Affine:
    """x * gain + shift, with float64 factors: scalars, or one for each channel."""

    x: Value
    gain: Array
    shift: Array

    def after(self, inner: _Affine) -> _Affine:
        return _Affine(inner.x, inner.gain * self.gain, inner.shift * self.gain + self.shift)


@rule
def fold_affine(node: Node[BatchNorm | Binary], edit: Rewriter) -> Value | None:
    """Folds batch norms and per-channel arithmetic into the product that they follow."""
    with np.errstate(all="ignore"):
        if (total := _along_channels(node)) is None:
            return None
        # The last of a run folds all of it, so that the weights are copied once.
        if (user := node.output.sole_user) is not None and _along_channels(user) is not None:
            return None
        while total.x.sole_user is not None:
            if isinstance(total.x.node.layer, Conv | TransposeConv | FullyConnected):
                return _fold_into(total.x.node, total, edit)
            if (inner := _along_channels(total.x.node)) is None:
                break
            total = total.after(inner)
    return None


def _fold_into(product: Node[Any], affine: _Affine, edit: Rewriter) -> Value | None:
    x, w, *biases = product.inputs
    bias = biases[0].constant if biases else np.zeros(w.shape[0])
    if bias is None:
        return None
    dtype = x.info.dtype.numpy
    gain = affine.gain.astype(dtype)
    bias = (bias * affine.gain + affine.shift).astype(dtype)
    if not (np.isfinite(gain).all() and np.isfinite(bias).all()):
        return None
    if (gain != 1).any():
        if w.constant is None or not _may_copy(w):
            return None
        try:
            with np.errstate(over="raise"):
                w = edit.constant(w.constant * gain.reshape(-1, *[1] * (w.info.rank - 1)))
        except FloatingPointError:
            return None
    return edit.add(product.layer, x, w, edit.constant(bias))


def _may_copy(w: Value) -> bool:
    return w.info.nbytes <= _LARGEST_SHARED_BYTES or w.sole_user is not None


def _along_channels(node: Node[Any]) -> _Affine | None:
    """What the node does, if that is to scale and shift along the last axis by finite factors."""
    if isinstance(node.layer, BatchNorm) and node.layer.axis == node.output.info.rank - 1:
        return _batch_norm(node)
    if isinstance(node.layer, Binary) and is_wide_float(node.output):
        return _arithmetic(node)
    return None


def _batch_norm(node: Node[BatchNorm]) -> _Affine | None:
    x, *parameters = node.inputs
    known = [each.constant for each in parameters if each.constant is not None]
    if not is_wide_float(x) or len(known) < len(parameters):
        return None
    scale, offset, mean, variance = (data.astype(np.float64) for data in known)
    gain = scale / np.sqrt(variance + node.layer.epsilon)
    return _if_finite(_Affine(x, gain, offset - mean * gain))


def _arithmetic(node: Node[Binary]) -> _Affine | None:
    x, other = node.inputs
    if swapped := other.constant is None:
        x, other = other, x
    if other.constant is None or x.shape != node.output.shape or math.prod(other.shape[:-1]) != 1:
        return None
    c, one, zero = other.constant.astype(np.float64).ravel(), np.ones(1), np.zeros(1)
    match node.layer.function:
        case "add":
            return _if_finite(_Affine(x, one, c))
        case "sub":
            return _if_finite(_Affine(x, -one, c) if swapped else _Affine(x, one, -c))
        case "mul":
            return _if_finite(_Affine(x, c, zero))
        case "div" if not swapped and np.isfinite(c).all():
            return _if_finite(_Affine(x, 1 / c, zero))
    return None


def _if_finite(affine: _Affine) -> _Affine | None:
    largest = np.finfo(affine.x.info.dtype.numpy).max
    fits = (np.abs(affine.gain) <= largest).all() and (np.abs(affine.shift) <= largest).all()
    return affine if fits else None


@rule
def expand_batch_norm(node: Node[BatchNorm], edit: Rewriter) -> Value | None:
    """A batch norm that no product takes is a multiplication and an addition."""
    with np.errstate(all="ignore"):
        if (affine := _batch_norm(node)) is None:
            return None
    x = affine.x
    shape = (*affine.gain.shape, *[1] * (x.info.rank - 1 - node.layer.axis))
    return x * affine.gain.reshape(shape) + affine.shift.reshape(shape)


@rule
def fold_transpose_into_dense(node: Node[FullyConnected], edit: Rewriter) -> Value | None:
    """Features that are transposed and flattened can stay put, if the weights move instead."""
    flat, w, *bias = node.inputs
    flatten = flat.made_by(Reshape)
    transpose = flatten.inputs[0].made_by(Transpose) if flatten else None
    if transpose is None or w.constant is None or not _may_copy(w) or not w.info.size:
        return None
    if is_per_channel(flat) or (w.info.quantization and w.info.quantization.axis):
        return None
    shape, perm = transpose.output.shape, transpose.layer.perm
    first = next((i for i in range(len(shape)) if math.prod(shape[i:]) == w.shape[1]), None)
    if first is None or perm[:first] != identity(first):
        return None
    order = (0, *(axis - first + 1 for axis in inverse(perm)[first:]))
    moved = w.constant.reshape(w.shape[0], *shape[first:]).transpose(order).reshape(w.shape)
    x = transpose.inputs[0].reshape(flat.shape)
    return edit.add(node.layer, x, edit.constant(moved, w.info.quantization), *bias)
