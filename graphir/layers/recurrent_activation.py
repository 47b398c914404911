"""The functions that a recurrent layer applies inside each step."""

from __future__ import annotations

from typing import Literal, TypeAlias

import attrs

from graphir.errors import GraphError
from graphir.layers.base import one_of
from graphir.layers.composing import unary
from graphir.layers.elementwise import Clip, Compare, Select, Unary
from graphir.layers.wiring import Wire

# fmt: off
ActivationFunction: TypeAlias = Literal[
    "sigmoid", "tanh", "relu", "identity", "softsign", "softplus", "leaky_relu", "elu",
    "hard_sigmoid", "affine", "clip", "scaled_tanh", "thresholded_relu",
]
# fmt: on


@attrs.frozen
class Activation:
    """A function for the gates, the candidate or the output of a recurrent layer.

    Those that Unary has take `alpha` and `beta` as it does. affine is alpha * x + beta, clip
    keeps x between alpha and beta, scaled_tanh is alpha * tanh(beta * x), and thresholded_relu
    is x above alpha and 0 elsewhere.
    """

    function: ActivationFunction = attrs.field(validator=one_of(ActivationFunction))
    alpha: float = 0.0
    beta: float = 0.0

    def __attrs_post_init__(self) -> None:
        if self.function == "clip" and not self.alpha < self.beta:
            raise GraphError(f"clip needs alpha ({self.alpha}) below beta ({self.beta})")

    def __call__(self, x: Wire) -> Wire:
        """Adds the layers that compute it to x's graph."""
        graph, alpha, beta = x.graph, self.alpha, self.beta
        match self.function:
            case "identity":
                return x
            case "relu":
                return graph.add(Clip(), x)
            case "clip":
                return graph.add(Clip(low=alpha, high=beta), x)
            case "affine":
                return x * alpha + beta
            case "softsign":
                return x / (unary("abs", x) + 1)
            case "scaled_tanh":
                return unary("tanh", x * beta) * alpha
            case "thresholded_relu":
                threshold, zero = graph.operands(alpha, 0, like=x)
                above = graph.add(Compare(function="greater"), x, threshold)
                return graph.add(Select(), above, x, zero)
            case function:
                return graph.add(Unary(function=function, alpha=alpha, beta=beta), x)


def as_activation(activation: Activation | ActivationFunction) -> Activation:
    """A function's name stands for that function."""
    return activation if isinstance(activation, Activation) else Activation(activation)


SIGMOID = Activation("sigmoid")
TANH = Activation("tanh")
