"""The seeded choices that random graphs are made of."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from graphir.tensor import Array, Shape

T = TypeVar("T")


class Choices:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.rng.integers(len(choices)))]

    def size(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def pair(self, choices: Sequence[int]) -> Shape:
        first = self.pick(choices)
        return (first, first if self.chance(0.7) else self.pick(choices))

    def channels(self) -> int:
        return self.pick([self.size(1, 4), self.size(1, 70), self.size(1, 70), 8 * self.size(1, 8)])

    def divisor(self, number: int) -> int:
        return self.pick([n for n in range(1, number + 1) if number % n == 0])

    def noise(self, shape: Shape, spread: float = 1.0) -> Array:
        return (self.rng.standard_normal(shape) * spread).astype(np.float32)
