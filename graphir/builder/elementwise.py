"""Builder methods for activations, arithmetic and comparisons."""

from __future__ import annotations

import math
from typing import Unpack

from graphir.builder.arguments import flag, real
from graphir.builder.base import BuilderBase, LayerOptions
from graphir.graph import Operand, Value
from graphir.layers import (
    Binary,
    Clip,
    Compare,
    Select,
    Unary,
)
from graphir.layers.elementwise import BinaryFunction, Comparison, UnaryFunction
from graphir.sizes import is_open

_USUAL_PARAMETERS = {"leaky_relu": (0.01, 0.0), "elu": (1.0, 0.0), "hard_sigmoid": (1 / 6, 0.5)}


class ElementwiseMethods(BuilderBase):
    def unary(
        self,
        function: UnaryFunction,
        x: Operand,
        *,
        alpha: float | None = None,
        beta: float | None = None,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """Any function of `layers.Unary`, such as "cos" or "erf"."""
        usual = _USUAL_PARAMETERS.get(str(function), (0.0, 0.0))
        layer = Unary(
            function=function,
            alpha=usual[0] if alpha is None else real("alpha", alpha),
            beta=usual[1] if beta is None else real("beta", beta),
        )
        return self._compute(layer, self._tensor(x), options=options)

    def clip(
        self,
        x: Operand,
        low: float = -math.inf,
        high: float = math.inf,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """min(max(x, low), high)."""
        if is_open(low, high):
            floored = x if low == -math.inf else self.maximum(x, low, **options)
            return (
                self._tensor(floored)
                if high == math.inf
                else self.minimum(floored, high, **options)
            )
        layer = Clip(low=real("low", low), high=real("high", high))
        return self._compute(layer, self._tensor(x), options=options)

    def relu(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """max(x, 0)."""
        return self.clip(x, 0.0, **options)

    def relu6(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """min(max(x, 0), 6)."""
        return self.clip(x, 0.0, 6.0, **options)

    def leaky_relu(self, x: Operand, alpha: float = 0.01, **options: Unpack[LayerOptions]) -> Value:
        """x, or alpha * x below 0."""
        return self.unary("leaky_relu", x, alpha=alpha, **options)

    def elu(self, x: Operand, alpha: float = 1.0, **options: Unpack[LayerOptions]) -> Value:
        """x, or alpha * (exp(x) - 1) below 0."""
        return self.unary("elu", x, alpha=alpha, **options)

    def gelu(self, x: Operand, approximate: bool = False, **options: Unpack[LayerOptions]) -> Value:
        """x times the normal distribution's share below x: by erf, or `approximate` by tanh."""
        function: UnaryFunction = "gelu_tanh" if flag("approximate", approximate) else "gelu"
        return self.unary(function, x, **options)

    def sigmoid(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """1 / (1 + exp(-x))."""
        return self.unary("sigmoid", x, **options)

    def tanh(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """The hyperbolic tangent."""
        return self.unary("tanh", x, **options)

    def hard_sigmoid(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """clip(x + 3, 0, 6) / 6."""
        return self.unary("hard_sigmoid", x, **options)

    def hard_swish(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """x * clip(x + 3, 0, 6) / 6."""
        return self.unary("hard_swish", x, **options)

    def softplus(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """log(1 + exp(x))."""
        return self.unary("softplus", x, **options)

    def abs(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """The absolute value."""
        return self.unary("abs", x, **options)

    def neg(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """-x."""
        return self.unary("neg", x, **options)

    def square(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """x * x."""
        return self.unary("square", x, **options)

    def sqrt(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """The square root."""
        return self.unary("sqrt", x, **options)

    def rsqrt(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """1 / sqrt(x)."""
        return self.unary("rsqrt", x, **options)

    def exp(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """e ** x."""
        return self.unary("exp", x, **options)

    def log(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """The natural logarithm."""
        return self.unary("log", x, **options)

    def sin(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """The sine."""
        return self.unary("sin", x, **options)

    def floor(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """Rounds down."""
        return self.unary("floor", x, **options)

    def ceil(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """Rounds up."""
        return self.unary("ceil", x, **options)

    def logical_not(self, x: Operand, **options: Unpack[LayerOptions]) -> Value:
        """Logical on bool, and bitwise on integers."""
        return self.unary("not", x, **options)

    def binary(
        self, function: BinaryFunction, x: Operand, y: Operand, **options: Unpack[LayerOptions]
    ) -> Value:
        """Any function of `layers.Binary`, such as "floor_mod" or "xor". The shapes broadcast."""
        return self._compute(Binary(function=function), *self._alike(x, y), options=options)

    def add(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """x + y."""
        return self.binary("add", x, y, **options)

    def sub(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """x - y."""
        return self.binary("sub", x, y, **options)

    def mul(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """x * y."""
        return self.binary("mul", x, y, **options)

    def div(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """x / y. Plain integers round toward zero."""
        return self.binary("div", x, y, **options)

    def pow(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """x ** y."""
        return self.binary("pow", x, y, **options)

    def maximum(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """The larger of each pair."""
        return self.binary("maximum", x, y, **options)

    def minimum(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """The smaller of each pair."""
        return self.binary("minimum", x, y, **options)

    def squared_difference(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """(x - y) ** 2."""
        return self.binary("squared_difference", x, y, **options)

    def prelu(self, x: Operand, slope: Operand, **options: Unpack[LayerOptions]) -> Value:
        """x, or slope * x below 0."""
        return self.binary("prelu", x, slope, **options)

    def logical_and(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """Logical on bool, and bitwise on integers."""
        return self.binary("and", x, y, **options)

    def logical_or(self, x: Operand, y: Operand, **options: Unpack[LayerOptions]) -> Value:
        """Logical on bool, and bitwise on integers."""
        return self.binary("or", x, y, **options)

    def compare(
        self, function: Comparison, x: Operand, y: Operand, *, name: str | None = None
    ) -> Value:
        """A bool tensor: "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"."""
        return self._add(Compare(function=function), *self._alike(x, y), name=name)

    def select(
        self, condition: Operand, x: Operand, y: Operand, **options: Unpack[LayerOptions]
    ) -> Value:
        """x where the condition holds, and y elsewhere."""
        return self._compute(Select(), self._tensor(condition), *self._alike(x, y), options=options)
