"""Tensors that follow from sizes alone."""

from graphir.kernel.casts import convert
from graphir.kernel.script import Script, TypedView
from graphir.layers import Range, SizeTensor
from graphir.tensor import DType


def counting(script: Script, layer: Range, y: TypedView) -> None:
    start, step = (script.size(each) for each in (layer.start, layer.step))
    numbers = script.load(script.positions(layer.count, DType.INT64)) * step + start
    script.store(y.view, convert(numbers, y.info.dtype))


def size_tensor(script: Script, layer: SizeTensor, y: TypedView) -> None:
    for at, size in enumerate(layer.sizes):
        offset, rest = 0, at
        for count, stride in zip(y.view.shape[::-1], y.view.strides[::-1], strict=True):
            offset, rest = offset + rest % count * stride, rest // count
        script.store(y.view.with_layout((), (), offset), convert(script.size(size), y.info.dtype))
