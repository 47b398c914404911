"""Builder methods for matrix products and attention."""

from typing import Unpack

from graphir.builder.arguments import flag, real
from graphir.builder.base import BuilderBase, LayerOptions
from graphir.graph import Operand, Value
from graphir.layers import Attention, FullyConnected, MatMul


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
        **options: Unpack[LayerOptions],
    ) -> Value:
        """softmax(scale * q @ transposed k + mask) @ v. The scale is 1 / sqrt(D) by default.

        The inputs are q [..., L, D], k [..., S, D] and v [..., S, E]. The mask is added to the
        scores [..., L, S], so -inf hides a key.
        """
        inputs = self._alike(q, k, v, *([] if mask is None else [mask]))
        if scale is None:
            scale = max([1, *inputs[0].shape[-1:]]) ** -0.5
        return self._compute(Attention(scale=real("scale", scale)), *inputs, options=options)
