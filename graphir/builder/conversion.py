"""Builder methods that change a tensor's type."""

from __future__ import annotations

import numpy.typing as npt

from graphir.builder.arguments import flag, real, whole
from graphir.builder.base import BuilderBase, checked_quantization
from graphir.errors import GraphError
from graphir.graph import Operand, Value
from graphir.layers import Cast, Dequantize, DynamicQuantize, FakeQuantize, Quantize
from graphir.layers.base import Rounding
from graphir.tensor import Quantization


class ConversionMethods(BuilderBase):
    def cast(
        self,
        x: Operand,
        dtype: npt.DTypeLike,
        quantization: Quantization | None = None,
        *,
        name: str | None = None,
    ) -> Value:
        """The stored numbers in another type, labelled with `quantization`. See `layers.Cast`."""
        layer = Cast(dtype=dtype, quantization=checked_quantization(quantization))
        return self._add(layer, self._tensor(x), name=name)

    def quantize(
        self,
        x: Operand,
        dtype: npt.DTypeLike,
        quantization: Quantization,
        *,
        rounding: Rounding = "fixed_point",
        name: str | None = None,
    ) -> Value:
        """The codes nearest to the real values of a floating-point or quantized tensor."""
        if checked_quantization(quantization) is None:
            raise GraphError("quantize needs a Quantization(scale, zero_point)")
        layer = Quantize(dtype=dtype, quantization=quantization, rounding=rounding)
        return self._add(layer, self._tensor(x), name=name)

    def dequantize(
        self, x: Operand, dtype: npt.DTypeLike = "float32", *, name: str | None = None
    ) -> Value:
        """The real values of a quantized tensor."""
        return self._add(Dequantize(dtype=dtype), self._tensor(x), name=name)

    def dynamic_quantize(
        self, x: Operand, *, name: str | None = None
    ) -> tuple[Value, Value, Value]:
        """uint8 codes that span the range of x, their scale, and their zero point."""
        codes, scale, zero_point = self.layer(DynamicQuantize(), x, name=name)
        return codes, scale, zero_point

    def fake_quantize(
        self,
        x: Operand,
        low: float = -6.0,
        high: float = 6.0,
        *,
        bits: int = 8,
        narrow_range: bool = False,
        name: str | None = None,
    ) -> Value:
        """Floats rounded to the nearest of 2 ** bits even steps from `low` to `high`."""
        layer = FakeQuantize(
            low=real("low", low),
            high=real("high", high),
            bits=whole("bits", bits),
            narrow_range=flag("narrow_range", narrow_range),
        )
        return self._add(layer, self._tensor(x), name=name)
