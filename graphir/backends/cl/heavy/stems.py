"""A network's first convolution, whose few channels make no vector to copy."""

import math

import numpy as np

from graphir.backends.cl.emitter import Code
from graphir.backends.cl.formulas import compute
from graphir.backends.cl.heavy.multipliers import multiplier_for
from graphir.backends.cl.plan import Plan
from graphir.backends.cl.windows import Slide
from graphir.kernel import nest
from graphir.kernel.views import View
from graphir.sizes import typical
from graphir.tensor import Array

_CHANNELS = 4
# For each compute unit. With fewer, gathering them one by one is quicker than another launch.
_FEWEST_REPACKED_ELEMENTS = 25_000


def for_few_channels(
    x: View, weights: Array, slides: tuple[Slide, ...], plan: Plan
) -> tuple[View, View, tuple[Slide, ...]]:
    """The input, weights and slides of the same convolution, in a form that tensor cores can take.

    The launch that repacks the input also does what made it, which is mostly a cast.
    """
    if x.shape[-1] >= _CHANNELS or not multiplier_for(x.dtype, plan.device).is_warps:
        return x, View.of(weights), slides
    source = plan.recipe(x) or nest.copy(x, x)
    if all(
        s.taps == s.stride > 1 and s.stays_inside and s.dilation == s.spread == 1 for s in slides
    ):
        return _patches(source, weights, slides, plan)
    elements = typical(math.prod([x.shape[0], x.shape[-1], *(s.outputs * s.taps for s in slides)]))
    if elements < _FEWEST_REPACKED_ELEMENTS * plan.device.compute_units:
        return plan.unrounded(x), View.of(weights), slides
    margins = [*[(0, 0)] * (weights.ndim - 1), (0, _CHANNELS - x.shape[-1])]
    return _padded(source, plan), View.of(np.pad(weights, margins)), slides


def _patches(
    source: nest.Nest, weights: Array, slides: tuple[Slide, ...], plan: Plan
) -> tuple[View, View, tuple[Slide, ...]]:
    """Windows that do not overlap become the rows of a matrix, one channel after another."""

    def cut(x: View) -> View:
        images, *_, channels = x.shape
        pairs = [*zip(slides, x.strides[1:-1], strict=True)]
        shape = images, *(s.outputs for s in slides), channels, *(s.taps for s in slides)
        steps = (slide.stride * step for slide, step in pairs)
        strides = x.strides[0], *steps, x.strides[-1], *x.strides[1:-1]
        return x.with_layout(shape, strides, sum(slide.start * step for slide, step in pairs))

    patches = View.new(cut(source.output).shape, source.output.dtype)
    plan.add(nest.compute(patches, source.formula, *map(cut, source.operands)))
    filters = np.moveaxis(weights, -1, 1).reshape(len(weights), -1)
    rows = patches.shape[: len(slides) + 1]
    return plan.reshape(patches, (math.prod(rows), filters.shape[1])), View.of(filters), ()


def _padded(source: nest.Nest, plan: Plan) -> View:
    """With zeros for more channels."""
    *pixels, channels = source.output.shape
    code, padded = (
        Code(128, plan.device.has_ptx),
        View.new((*pixels, _CHANNELS), source.output.dtype),
    )
    place, groups = code.spread(pixels)
    operands = [code.read(view, "x") for view in source.operands]
    values = [
        compute(code, source.formula, *(x.run([*place, channel])[0] for x in operands))
        for channel in range(channels)
    ]
    values += [code.term(0, values[0].kind)] * (_CHANNELS - channels)
    code.write(padded, "y").store([*place, 0], values)
    plan.add(code.launch("pad_channels", groups))
    return padded
