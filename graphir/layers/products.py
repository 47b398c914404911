"""Matrix products."""

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import Arithmetic, broadcast_shapes, check_weights
from graphir.tensor import TensorInfo


@attrs.frozen(kw_only=True)
class FullyConnected(Arithmetic):
    """x [..., I] times the transpose of weights [O, I], plus an optional bias [O].

    A quantized bias is in units of the input's scale times the weights'.
    """

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        outputs, depth = w.dims("OI")
        if x.shape[-1:] != (depth,):
            raise ShapeError(f"weights {w.shape} take {depth} features, but the input is {x.shape}")
        check_weights(x, w, bias, outputs)
        return self.result(x, (*x.shape[:-1], outputs))


@attrs.frozen(kw_only=True)
class MatMul(Arithmetic):
    """a [..., M, K] times b [..., K, N]; the leading axes broadcast."""

    def infer(self, a: TensorInfo, b: TensorInfo) -> tuple[TensorInfo]:
        if a.rank < 2 or b.rank < 2 or a.shape[-1] != b.shape[-2]:
            raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        check_weights(a, b, None, b.shape[-1])
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return self.result(a, (*batch, a.shape[-2], b.shape[-1]))
