"""What `diff` finds."""

from typing import Literal

import attrs

from graphir.display.text import Report, listed, shortened, sizes, table, tally
from graphir.tensor import Shape

_MEASURES = {
    "largest": "the largest difference, as a share of the largest expected value",
    "rms": "the root mean square difference, as a share of the expected values'",
}


@attrs.frozen(kw_only=True)
class LayerDifference:
    name: str
    kind: str
    title: str
    origins: tuple[str, ...]
    """The layers of the file since the last tensors that were compared."""
    backend: str
    tensor: str
    expected_tensor: str
    """Its name in the first model."""
    shape: Shape
    own_error: float
    """When the layer is fed the expected inputs."""
    tolerance: float
    departs: bool
    error: float
    """When it is fed what the layers before it gave."""


@attrs.frozen(kw_only=True)
class OutputDifference:
    """Of a run with nothing read out of it."""

    name: str
    error: float
    departs: bool


@attrs.frozen(kw_only=True, repr=False)
class Difference(Report):
    """How far each layer is from what is expected of it."""

    expected: dict[str, int]
    found: dict[str, int]
    """How many layers each backend ran, on each side."""
    measure: Literal["largest", "rms"]
    first: LayerDifference | None
    """The first layer that departs."""
    layers: list[LayerDifference]
    outputs: list[OutputDifference]

    def lines(self) -> list[str]:
        headings = ["", ">own error", ">allowed", ">error", "backend", "layer", "shape", "name"]
        rows = [
            [
                "!" * x.departs,
                *map(_share, (x.own_error, x.tolerance, x.error)),
                *(x.backend, x.title, sizes(x.shape), shortened(x.name)),
            ]
            for x in self.layers
        ]
        rows += [
            ["!" * y.departs, "", "", _share(y.error), "", "(output)", "", shortened(y.name)]
            for y in self.outputs
        ]
        return [
            *table(headings, rows),
            "",
            f"Layers checked: {tally(self.found)}, against {tally(self.expected)}.",
            f"An error is {_MEASURES[self.measure]}.",
            *self._verdict(),
        ]

    def _verdict(self) -> list[str]:
        if (x := self.first) is not None:
            others = [origin for origin in x.origins if origin != x.name]
            return [
                f"The first layer that departs is {x.name!r} ({x.title} on {x.backend}).",
                *([f"It runs together with {listed(others)}."] if others else []),
                f"Given the expected inputs, it is off by {_share(x.own_error)}, "
                f"where {_share(x.tolerance)} is allowed.",
            ]
        if names := [y.name for y in self.outputs if y.departs]:
            return [
                f"No layer departs on its own, but output {listed(names)} does: small errors "
                "add up, or a fault shows only when layers run together."
            ]
        if not self.layers:
            return ["No inner tensors correspond, so only the outputs were compared."]
        return ["No layer departs."]


def _share(error: float) -> str:
    return f"{error:.1e}" if error else "0"
