"""A transposed convolution is a plain one for each lattice of outputs that are a stride apart."""

import math

import attrs

from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.kernel.views import View
from graphir.sizes import is_open
from graphir.sizes.multiples import ceil_div


@attrs.frozen
class Phase:
    """Along one axis of a transposed convolution: outputs that share their taps."""

    first: int
    count: int
    stride: int
    taps: range
    """Last first, which is the order in which a convolution meets their inputs."""
    axis: Axis
    padding: int

    def outputs_of(self, image: View, axis: int) -> View:
        return image.slice(axis, self.first, self.count, self.stride)


def phases(axis: Axis, padding: int, outputs: int) -> list[Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    found = []
    for first in range(axis.stride if is_open(outputs) else min(axis.stride, outputs)):
        hits = [
            t for t in range(axis.size) if (first + padding - t * axis.dilation) % axis.stride == 0
        ]
        taps = range(hits[-1], -1, -(axis.stride // common)) if hits else range(0)
        start = (first + padding - taps.start * axis.dilation) // axis.stride
        plain = Axis(len(taps), 1, axis.dilation // common if len(taps) > 1 else 1)
        found.append(
            Phase(first, ceil_div(outputs - first, axis.stride), axis.stride, taps, plain, -start)
        )
    return found


def take(view: View, axis: int, indices: range) -> View:
    return view.slice(axis, indices.start, len(indices), indices.step)
