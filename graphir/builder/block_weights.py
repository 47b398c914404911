"""Builder methods for block-quantized weights."""

from __future__ import annotations

from graphir.builder.arguments import whole
from graphir.builder.base import BuilderBase
from graphir.errors import ShapeError
from graphir.graph import Operand, Value
from graphir.layers import BlockProduct, DequantizeBlocks


class BlockWeightMethods(BuilderBase):
    def block_product(
        self,
        x: Operand,
        codes: Operand,
        scales: Operand,
        zero_points: Operand | None = None,
        *,
        bits: int = 4,
        input_bits: int = 16,
        name: str | None = None,
    ) -> Value:
        """x [..., I] times the transpose of weights [O, I], which stay packed.

        The codes are uint8 [O, blocks, bytes], and the scales [O, blocks]. See
        `layers.BlockProduct`.
        """
        block, stored = self._blocks(bits, codes, scales, zero_points)
        layer = BlockProduct(bits=bits, block=block, input_bits=whole("input_bits", input_bits))
        return self._add(layer, self._tensor(x), *stored, name=name)

    def dequantize_blocks(
        self,
        codes: Operand,
        scales: Operand,
        zero_points: Operand | None = None,
        *,
        bits: int = 4,
        size: int | None = None,
        name: str | None = None,
    ) -> Value:
        """The real values [..., size] of uint8 [..., blocks, bytes]: by default, all."""
        block, stored = self._blocks(bits, codes, scales, zero_points)
        size = block * stored[0].shape[-2] if size is None else whole("size", size)
        return self._add(DequantizeBlocks(bits=bits, block=block, size=size), *stored, name=name)

    def _blocks(self, bits: int, *given: Operand | None) -> tuple[int, list[Value]]:
        """How many codes a block has, and the tensors."""
        stored = [self._tensor(each) for each in given if each is not None]
        if stored[0].info.rank < 2:
            raise ShapeError(f"codes are uint8 [..., blocks, bytes], not {stored[0].info}")
        return stored[0].shape[-1] * 8 // min(max(whole("bits", bits), 1), 8), stored
