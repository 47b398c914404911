"""Builder methods that combine the elements along some axes."""

from __future__ import annotations

from typing import Unpack

import numpy.typing as npt

from graphir.builder.arguments import Sizes, axes_of, axis_of, flag, real, whole
from graphir.builder.base import BuilderBase, LayerOptions
from graphir.graph import Operand, Value
from graphir.layers import ArgReduce, CumSum, Reduce, Softmax, TopK
from graphir.layers.reduction import Extreme, ReduceFunction


class ReductionMethods(BuilderBase):
    def reduce(
        self,
        function: ReduceFunction,
        x: Operand,
        axes: Sizes | None = None,
        *,
        keep_dims: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """The "sum", "mean", "max", "min" or "prod" along `axes`, by default all of them."""
        x = self._tensor(x)
        layer = Reduce(
            function=function, axes=axes_of(x, axes), keep_dims=flag("keep_dims", keep_dims)
        )
        return self._compute(layer, x, options=options)

    def mean(
        self,
        x: Operand,
        axes: Sizes | None = None,
        *,
        keep_dims: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """The mean along `axes`, by default all of them."""
        return self.reduce("mean", x, axes, keep_dims=keep_dims, **options)

    def arg_max(
        self, x: Operand, axis: int = -1, dtype: npt.DTypeLike = "int32", *, name: str | None = None
    ) -> Value:
        """The index of the first largest element along `axis`."""
        return self._arg_reduce("max", self._tensor(x), axis, dtype, name)

    def arg_min(
        self, x: Operand, axis: int = -1, dtype: npt.DTypeLike = "int32", *, name: str | None = None
    ) -> Value:
        """The index of the first smallest element along `axis`."""
        return self._arg_reduce("min", self._tensor(x), axis, dtype, name)

    def top_k(
        self, x: Operand, k: int, axis: int = -1, *, largest: bool = True, name: str | None = None
    ) -> tuple[Value, Value]:
        """The k largest (or smallest) elements along `axis`, in order, and their int32 indices."""
        x = self._tensor(x)
        layer = TopK(k=whole("k", k), axis=axis_of(x, axis), largest=flag("largest", largest))
        values, indices = self.layer(layer, x, name=name)
        return values, indices

    def cumsum(
        self,
        x: Operand,
        axis: int = -1,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """The running sum along `axis`. An `exclusive` one leaves each element out of its own."""
        x = self._tensor(x)
        layer = CumSum(
            axis=axis_of(x, axis),
            exclusive=flag("exclusive", exclusive),
            reverse=flag("reverse", reverse),
        )
        return self._compute(layer, x, options=options)

    def softmax(
        self, x: Operand, axis: int = -1, *, beta: float = 1.0, **options: Unpack[LayerOptions]
    ) -> Value:
        """exp(beta * x) over its sum along `axis`."""
        return self._softmax(self._tensor(x), axis, beta, False, options)

    def log_softmax(
        self, x: Operand, axis: int = -1, *, beta: float = 1.0, **options: Unpack[LayerOptions]
    ) -> Value:
        """The logarithm of `softmax`."""
        return self._softmax(self._tensor(x), axis, beta, True, options)

    def _arg_reduce(
        self, function: Extreme, x: Value, axis: int, dtype: npt.DTypeLike, name: str | None
    ) -> Value:
        layer = ArgReduce(function=function, axis=axis_of(x, axis), dtype=dtype)
        return self._add(layer, x, name=name)

    def _softmax(self, x: Value, axis: int, beta: float, log: bool, options: LayerOptions) -> Value:
        layer = Softmax(axis=axis_of(x, axis), beta=real("beta", beta), log=log)
        return self._compute(layer, x, options=options)
