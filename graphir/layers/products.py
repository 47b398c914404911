"""Matrix products."""

from __future__ import annotations

from typing import TypeAlias

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import (
    Arithmetic,
    Layer,
    broadcast_shapes,
    check_fits,
    check_same_type,
    check_weights,
    element_type,
)
from graphir.layers.elementwise import Cast
from graphir.layers.spatial import Conv, TransposeConv
from graphir.layers.wiring import Wire
from graphir.sizes import same, same_shape
from graphir.tensor import DType, TensorInfo


@attrs.frozen(kw_only=True)
class FullyConnected(Arithmetic):
    """x [..., I] times the transpose of weights [O, I], plus an optional bias [O].

    A quantized bias is in units of the input's scale times the weights'.
    """

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        outputs, depth = w.dims("OI")
        if not same_shape(x.shape[-1:], (depth,)):
            raise ShapeError(f"weights {w.shape} take {depth} features, but the input is {x.shape}")
        check_weights(x, w, bias, outputs)
        return self.result(x, (*x.shape[:-1], outputs))


@attrs.frozen(kw_only=True)
class MatMul(Arithmetic):
    """a [..., M, K] times b [..., K, N]; the leading axes broadcast."""

    def infer(self, a: TensorInfo, b: TensorInfo) -> tuple[TensorInfo]:
        if a.rank < 2 or b.rank < 2 or not same(a.shape[-1], b.shape[-2]):
            raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        check_weights(a, b, None, b.shape[-1])
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return self.result(a, (*batch, a.shape[-2], b.shape[-1]))


Product: TypeAlias = Conv | TransposeConv | FullyConnected | MatMul


@attrs.frozen(kw_only=True)
class CodeProduct(Layer):
    """The `product` of x - x_zero and w - w_zero, as int32 or float32. The passes make it.

    w and x are plain 8-bit integers, and each zero point has its tensor's type and broadcasts
    against it. x may instead be float32, with no zero point. Unless `exact` is set, a backend may
    then round each of its rows (for a convolution, each image) to 16 bits.
    """

    product: Product
    dtype: DType = attrs.field(converter=element_type, default=DType.FLOAT32)

    def infer(
        self, x: TensorInfo, w: TensorInfo, w_zero: TensorInfo, x_zero: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        for codes, zero in ((w, w_zero), *([(x, x_zero)] if x_zero else [])):
            if codes.dtype not in (DType.INT8, DType.UINT8) or codes.quantization:
                raise ShapeError(f"multiplies plain 8-bit integers, not {codes}")
            check_same_type(codes, zero)
            check_fits(zero.shape, codes.shape)
        if x_zero is None and not x.dtype is self.dtype is DType.FLOAT32:
            raise ShapeError(f"with no zero point, takes and gives float32, not {x}")
        if self.dtype not in (DType.INT32, DType.FLOAT32):
            raise ShapeError(f"gives int32 or float32, not {self.dtype}")
        return self.product.infer(TensorInfo(x.shape, self.dtype), TensorInfo(w.shape, self.dtype))

    def decompose(self, x: Wire, w: Wire, w_zero: Wire, x_zero: Wire | None = None) -> Wire:
        def steps(codes: Wire, zero: Wire) -> Wire:
            wide = codes.graph.add(Cast(dtype=self.dtype), codes)
            if zero.constant is not None and not zero.constant.any():
                return wide
            return wide - codes.graph.add(Cast(dtype=self.dtype), zero)

        return x.graph.add(
            self.product, x if x_zero is None else steps(x, x_zero), steps(w, w_zero)
        )

    @property
    def kind(self) -> str:
        return self.product.kind
