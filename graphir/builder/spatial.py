"""Builder methods for channels-last images: convolution, pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias, Unpack

import attrs

from graphir.builder.arguments import Pairs, Sizes, flag, pairs, whole, wholes
from graphir.builder.base import BuilderBase, LayerOptions
from graphir.errors import GraphError, ShapeError
from graphir.graph import Operand, Value
from graphir.layers import Conv, Pool, Reduce, Resize, Transpose, TransposeConv
from graphir.layers.resize import Coordinates, Nearest, ResizeMethod
from graphir.layers.spatial import Padding, PoolFunction, Windowed, same_padding
from graphir.sizes import larger
from graphir.tensor import Shape

WindowPadding: TypeAlias = Literal["valid", "same"] | Pairs


class WindowOptions(LayerOptions, total=False):
    """The keywords of a sliding window. A lone number serves every spatial axis."""

    stride: Sizes
    padding: WindowPadding
    dilation: Sizes


class SpatialMethods(BuilderBase):
    def conv2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        groups: int = 1,
        **options: Unpack[WindowOptions],
    ) -> Value:
        """Convolves x [N, H, W, C] with weights [O, H, W, C / groups], and adds a bias [O].

        `stride` and `dilation` are 1 by default. `padding` is "valid" (none, the default), "same"
        (for ceil(size / stride) outputs), a number, or ((top, bottom), (left, right)).
        """
        return self._conv("HW", x, weights, bias, groups, options)

    def conv1d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        groups: int = 1,
        **options: Unpack[WindowOptions],
    ) -> Value:
        """As `conv2d`, for x [N, W, C] and weights [O, W, C / groups]."""
        return self._conv("W", x, weights, bias, groups, options)

    def conv3d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        groups: int = 1,
        **options: Unpack[WindowOptions],
    ) -> Value:
        """As `conv2d`, for x [N, D, H, W, C] and weights [O, D, H, W, C / groups]."""
        return self._conv("DHW", x, weights, bias, groups, options)

    def depthwise_conv2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        **options: Unpack[WindowOptions],
    ) -> Value:
        """Convolves each channel alone. With weights [1, H, W, C * M], output o reads o // M."""
        x = self._tensor(x)
        w = self._like(x, weights)
        if w.info.dims("1HWO")[0] != 1:
            raise ShapeError(f"depthwise weights are [1, H, W, C * M], not {w.shape}")
        turn = Transpose(perm=(3, 1, 2, 0))
        if w.constant is None:
            w = w.transpose(turn.perm)
        else:
            (info,) = turn.infer(w.info)
            w = self._graph.constant(w.constant.transpose(turn.perm), info.quantization)
        return self._conv("HW", x, w, bias, x.info.dims("NHWC")[-1], options)

    def transpose_conv2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        groups: int = 1,
        output_size: Sizes | None = None,
        **options: Unpack[WindowOptions],
    ) -> Value:
        """Spreads each pixel of x [N, H, W, C] over a window, by weights [O, H, W, C / groups].

        `padding` is cut from the result, and "same" leaves size * stride. An `output_size` is
        reached by cutting or growing the bottom and the right, or with "same" by cutting evenly.
        """
        x = self._tensor(x)
        w, *rest = self._weights(x, weights, bias)
        sizes, window = x.info.dims("NHWC")[1:-1], w.info.dims("OHWI")[1:-1]
        same = _scheme(options) == "same"
        slide = _take_window(options, sizes, window)
        layer = TransposeConv(**attrs.asdict(slide), groups=whole("groups", groups))
        if same and output_size is None:
            output_size = [size * stride for size, stride in zip(sizes, layer.strides, strict=True)]
        if output_size is not None:
            full = attrs.evolve(layer, padding=((0, 0), (0, 0))).output_sizes(sizes, window)
            padding = _cuts(full, wholes("output_size", output_size, 2), layer.padding, same)
            layer = attrs.evolve(layer, padding=padding)
        return self._compute(layer, x, w, *rest, options=options)

    def max_pool(
        self, x: Operand, window: Sizes, *, ceil: bool = False, **options: Unpack[WindowOptions]
    ) -> Value:
        """The largest element of each window, over the one to three axes between N and C.

        The stride is the window by default. With `ceil`, a last window may overhang the edge.
        """
        return self._pool("max", x, window, ceil, False, options)

    def average_pool(
        self,
        x: Operand,
        window: Sizes,
        *,
        ceil: bool = False,
        count_padding: bool = False,
        **options: Unpack[WindowOptions],
    ) -> Value:
        """As `max_pool`, for the mean. With `count_padding`, padding counts in the divisor."""
        return self._pool("average", x, window, ceil, count_padding, options)

    def l2_pool(
        self, x: Operand, window: Sizes, *, ceil: bool = False, **options: Unpack[WindowOptions]
    ) -> Value:
        """As `max_pool`, for the root mean square."""
        return self._pool("l2", x, window, ceil, False, options)

    def global_average_pool(
        self, x: Operand, *, keep_dims: bool = False, **options: Unpack[LayerOptions]
    ) -> Value:
        """The mean of each channel of x [N, ..., C], as [N, C]."""
        x = self._tensor(x)
        axes = tuple(range(1, len(_image_sizes(x)) + 1))
        layer = Reduce(function="mean", axes=axes, keep_dims=flag("keep_dims", keep_dims))
        return self._compute(layer, x, options=options)

    def resize(
        self,
        x: Operand,
        size: Sequence[int],
        method: ResizeMethod = "linear",
        *,
        coordinates: Coordinates = "half_pixel",
        nearest: Nearest = "half_up",
        antialias: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """Resamples the axes between N and C to `size`. `layers.Resize` has further settings."""
        x = self._tensor(x)
        sizes = wholes("size", size, len(_image_sizes(x)))
        layer = Resize(
            shape=(x.shape[0], *sizes, x.shape[-1]),
            method=method,
            coordinates=coordinates,
            nearest=nearest,
            antialias=flag("antialias", antialias),
        )
        return self._compute(layer, x, options=options)

    def _conv(
        self,
        axes: str,
        x: Operand,
        weights: Operand,
        bias: Operand | None,
        groups: int,
        options: WindowOptions,
    ) -> Value:
        x = self._tensor(x)
        w, *rest = self._weights(x, weights, bias)
        sizes, window = x.info.dims(f"N{axes}C")[1:-1], w.info.dims(f"O{axes}I")[1:-1]
        slide = _take_window(options, sizes, window)
        layer = Conv(**attrs.asdict(slide), groups=whole("groups", groups))
        return self._compute(layer, x, w, *rest, options=options)

    def _pool(
        self,
        function: PoolFunction,
        x: Operand,
        window: Sizes,
        ceil: bool,
        count_padding: bool,
        options: WindowOptions,
    ) -> Value:
        x = self._tensor(x)
        sizes = _image_sizes(x)
        window = wholes("window", window, len(sizes))
        options.setdefault("stride", window)
        layer = Pool(
            **attrs.asdict(_take_window(options, sizes, window)),
            function=function,
            window=window,
            ceil=flag("ceil", ceil),
            count_padding=flag("count_padding", count_padding),
        )
        return self._compute(layer, x, options=options)


def _image_sizes(x: Value) -> Shape:
    if not 3 <= x.info.rank <= 5:
        raise ShapeError(f"takes one to three axes between batch and channels, not {x.shape}")
    return x.shape[1:-1]


def _scheme(options: WindowOptions) -> str | None:
    padding = options.get("padding", "valid")
    if not isinstance(padding, str):
        return None
    if padding.lower() not in ("valid", "same"):
        raise GraphError(f"padding is 'valid', 'same', a number or pairs, not {padding!r}")
    return padding.lower()


def _take_window(options: WindowOptions, sizes: Shape, window: Shape) -> Windowed:
    """Removes the window's keywords from `options`, and spells them out for each axis."""
    count, scheme, padding = len(sizes), _scheme(options), options.pop("padding", 0)
    slide = Windowed(
        strides=wholes("stride", options.pop("stride", 1), count),
        dilations=wholes("dilation", options.pop("dilation", 1), count),
        padding=pairs("padding", 0 if scheme else padding, count),
    )
    if scheme != "same":
        return slide
    return attrs.evolve(slide, padding=same_padding(sizes, window, slide.strides, slide.dilations))


def _cuts(full: Shape, wanted: Shape, padding: Padding, evenly: bool) -> Padding:
    """What to cut from a transposed convolution's full result, to leave the wanted sizes."""
    cuts = []
    for size, target, (before, _) in zip(full, wanted, padding, strict=True):
        first = larger(size - target, 0) // 2 if evenly else before
        cuts.append((first, size - target - first))
    return tuple(cuts)
