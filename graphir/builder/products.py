"""Builder methods for matrix products and attention."""

from __future__ import annotations

from typing import Unpack

from graphir.builder.arguments import flag, real, whole
from graphir.builder.base import BuilderBase, LayerOptions
from graphir.errors import ShapeError
from graphir.graph import Operand, Value
from graphir.layers import Attention, FullyConnected, MatMul
from graphir.tensor import DType


class ProductMethods(BuilderBase):
    def fully_connected(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """x [..., I] times the transpose of weights [O, I], plus a bias [O]."""
        x = self._tensor(x)
        return self._compute(FullyConnected(), x, *self._weights(x, weights, bias), options=options)

    def matmul(
        self,
        a: Operand,
        b: Operand,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """a [..., M, K] times b [..., K, N], after any transposing. The leading axes broadcast."""
        transposed = flag("transpose_a", transpose_a), flag("transpose_b", transpose_b)
        factors = (
            x.transpose((*range(x.info.rank - 2), -1, -2)) if transpose else x
            for x, transpose in zip(self._alike(a, b), transposed, strict=True)
        )
        return self._compute(MatMul(), *factors, options=options)

    def attention(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        mask: Operand | None = None,
        *,
        scale: float | None = None,
        causal: bool = False,
        lengths: Operand | None = None,
        window: int | None = None,
        softcap: float | None = None,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """softmax(scale * q @ transposed k + mask) @ v. The scale is 1 / sqrt(D) by default.

        The inputs are q [..., L, D], k [..., S, D] and v [..., S, E]. If k and v have fewer heads
        than q, along axis -3, each serves a group of neighbours.

        Args:
            mask: Is added to the scores [..., L, S], so -inf hides a key, as a bool False does.
            causal: The last query sees all the keys, and each one before it sees one fewer.
            lengths: Integers [..., L or 1, 1]: how many of the keys there are to see.
            window: A query sees only the last so many of the keys that those two leave to it.
            softcap: Before the mask, a score s becomes softcap * tanh(s / softcap).
        """
        inputs = self._alike(q, k, v)
        if mask is not None:
            given = self._tensor(mask)
            is_typed = given is mask or given.info.dtype is DType.BOOL
            inputs.append(given if is_typed else self._like(inputs[0], mask))
            if inputs[-1].info.dtype.is_integer and not inputs[-1].info.quantization:
                raise ShapeError(f"a mask is of floats or bools, not {inputs[-1].info}")
        if lengths is not None:
            inputs.append(self._tensor(lengths))
            if not inputs[-1].info.dtype.is_integer or inputs[-1].info.quantization:
                raise ShapeError(f"lengths are plain integers, not {inputs[-1].info}")
        if scale is None:
            scale = max([1, *inputs[0].shape[-1:]]) ** -0.5
        layer = Attention(
            scale=real("scale", scale),
            group_size=_group_size(*inputs[:3]),
            causal=flag("causal", causal),
            window=None if window is None else whole("window", window),
            softcap=None if softcap is None else real("softcap", softcap),
        )
        return self._compute(layer, *inputs, options=options)


def _group_size(q: Value, k: Value, v: Value) -> int:
    """1, unless the heads of k and v neither match those of q nor broadcast."""
    heads, keys, values = (x.shape[-3] if x.info.rank > 2 else 1 for x in (q, k, v))
    is_grouped = keys == values and keys not in (0, 1, heads) and heads not in (0, 1)
    return heads // keys if is_grouped and heads % keys == 0 else 1
