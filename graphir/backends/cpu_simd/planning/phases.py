"""A transposed convolution is a plain one for each lattice of outputs that are a stride apart."""

import math

import attrs

from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.kernel.views import View


@attrs.frozen
class Phase:
    """Along one axis of a transposed convolution: outputs that share their taps."""

    outputs: range
    taps: range
    """Last first, which is the order in which a convolution meets their inputs."""
    axis: Axis
    padding: int


def phases(axis: Axis, padding: int, outputs: int) -> list[Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    found = []
    for first in range(min(axis.stride, outputs)):
        hits = [
            t for t in range(axis.size) if (first + padding - t * axis.dilation) % axis.stride == 0
        ]
        taps = range(hits[-1], -1, -(axis.stride // common)) if hits else range(0)
        start = (first + padding - taps.start * axis.dilation) // axis.stride
        plain = Axis(len(taps), 1, axis.dilation // common if len(taps) > 1 else 1)
        found.append(Phase(range(first, outputs, axis.stride), taps, plain, -start))
    return found


def take(view: View, axis: int, indices: range) -> View:
    return view.slice(axis, indices.start, len(indices), indices.step)
