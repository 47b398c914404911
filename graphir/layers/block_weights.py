"""Weights of 2, 4 or 8 bits, with a scale for each block of a row."""

from __future__ import annotations

import attrs
import numpy as np

from graphir.errors import GraphError, ShapeError
from graphir.layers.base import Layer, positive
from graphir.layers.composing import cast, widen
from graphir.layers.elementwise import Binary
from graphir.layers.products import FullyConnected
from graphir.layers.wiring import Wire
from graphir.sizes import same
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType, TensorInfo


@attrs.frozen(kw_only=True)
class BlockCoded(Layer):
    """A layer that reads codes of `bits`, with a scale for each `block` of them."""

    bits: int = 4
    block: int = attrs.field(default=32, validator=positive)

    def __attrs_post_init__(self) -> None:
        if self.bits not in (2, 4, 8):
            raise GraphError(f"bits is 2, 4 or 8, not {self.bits}")
        if self.block * self.bits % 8:
            raise GraphError(f"a block of {self.block} codes of {self.bits} bits splits a byte")

    def check_blocks(
        self, size: int, codes: TensorInfo, scales: TensorInfo, zeros: TensorInfo | None
    ) -> None:
        """For rows of `size` numbers."""
        row = ceil_div(size, self.block), self.block * self.bits // 8
        if codes.dtype is not DType.UINT8 or codes.quantization or codes.shape[-2:] != row:
            raise ShapeError(
                f"rows of {size} codes of {self.bits} bits, in blocks of {self.block}, are "
                f"plain uint8[..., {row[0]}, {row[1]}], not {codes}"
            )
        if not scales.dtype.is_float or scales.shape != codes.shape[:-1]:
            raise ShapeError(f"{codes} needs float scales {codes.shape[:-1]}, not {scales}")
        if zeros is None:
            return
        is_typed = zeros.dtype.is_float or (zeros.dtype is DType.UINT8 and not zeros.quantization)
        if not is_typed or zeros.shape != scales.shape:
            raise ShapeError(f"zero points are uint8 or floats {scales.shape}, not {zeros}")


@attrs.frozen(kw_only=True)
class DequantizeBlocks(BlockCoded):
    """The real values [..., size] of codes, scales and zero points, in the type of the scales.

    See `BlockProduct` for how they are stored.
    """

    size: int = attrs.field(validator=positive)

    def infer(
        self, codes: TensorInfo, scales: TensorInfo, zeros: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        self.check_blocks(self.size, codes, scales, zeros)
        return (TensorInfo((*scales.shape[:-1], self.size), scales.dtype),)

    def decompose(self, codes: Wire, scales: Wire, zeros: Wire | None = None) -> Wire:
        graph, wide = codes.graph, widen(scales)
        *rows, blocks = scales.shape
        if self.bits < 8:
            shifts = graph.constant(np.arange(0, 8, self.bits, dtype=np.uint8))
            codes = graph.add(
                Binary(function="shift_right"), codes.reshape((*codes.shape, 1)), shifts
            )
            mask = graph.constant(np.array(2**self.bits - 1, np.uint8))
            codes = graph.add(Binary(function="and"), codes, mask)
        steps = cast(codes.reshape((*rows, blocks, self.block)), wide.info.dtype)
        each = (*rows, blocks, 1)
        centre = (
            2 ** (self.bits - 1) if zeros is None else cast(zeros, wide.info.dtype).reshape(each)
        )
        real = ((steps - centre) * wide.reshape(each)).reshape((*rows, blocks * self.block))
        whole = blocks * self.block == self.size
        return cast(real if whole else real[..., : self.size], scales.info.dtype)


@attrs.frozen(kw_only=True)
class BlockProduct(BlockCoded):
    """Floats x [..., I] times the transpose of weights [O, I], which stay packed.

    A weight is scale * (code - zero point), with one scale for each `block` of a row. The codes
    are unsigned, and packed into uint8 [O, blocks, block * bits / 8] with the first in the lowest
    bits. Scales are floats [O, blocks]. The optional zero points have that shape too, are uint8
    or floats, and are 2 ** (bits - 1) by default. The last block may be part full.

    Unless `exact` is set, a backend may round each block of x to integers of `input_bits`. With
    16, that must not lose the small features beside a large one.
    """

    input_bits: int = 16

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.input_bits not in (8, 16):
            raise GraphError(f"input_bits is 8 or 16, not {self.input_bits}")

    def infer(
        self, x: TensorInfo, codes: TensorInfo, scales: TensorInfo, zeros: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        if not x.dtype.is_float or not x.rank or x.shape[-1] == 0:
            raise ShapeError(f"takes rows of floats, not {x}")
        (outputs, blocks, _), depth = codes.dims("OBC"), x.shape[-1]
        whole = blocks * self.block
        self.check_blocks(whole if same(depth, whole) else int(depth), codes, scales, zeros)
        return (x.with_shape((*x.shape[:-1], outputs)),)

    def decompose(self, x: Wire, codes: Wire, scales: Wire, *zeros: Wire) -> Wire:
        wide = widen(x)
        layer = DequantizeBlocks(bits=self.bits, block=self.block, size=x.shape[-1])
        weights = x.graph.add(layer, codes, cast(scales, wide.info.dtype), *zeros)
        return cast(x.graph.add(FullyConnected(), wide, weights), x.info.dtype)
