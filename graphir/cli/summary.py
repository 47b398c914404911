"""Shows a model's outputs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphir.cli.labels import Labels
from graphir.cli.terminal import say
from graphir.errors import InputError
from graphir.tensor import Array, TensorInfo

MOST_VALUES_SHOWN = 16


def show_outputs(
    outputs: Mapping[str, Array],
    infos: Mapping[str, TensorInfo],
    labels: Labels | None,
    top: int | None,
) -> None:
    """With `top`, outputs that hold class scores show that many classes instead of figures."""
    classes = {name: _class_names(y, labels) for name, y in outputs.items()} if top else {}
    if top and not any(classes.values()):
        shapes = ", ".join(f"{name!r} is {y.shape}" for name, y in outputs.items())
        wanted = f"the {len(labels.readings[0])} labels" if labels else "a list of classes"
        raise InputError(f"no output has a score for each of {wanted}: {shapes}")
    for name, y in outputs.items():
        info = TensorInfo(y.shape, y.dtype, infos[name].quantization)
        say((name, "bold"), f": {info}")
        if top and (names := classes[name]):
            _show_classes(_real(y, info).reshape(-1, len(names)), names, top)
        elif y.size:
            say("  ", _figures(_real(y, info)))


def _real(y: Array, info: TensorInfo) -> Array:
    if info.quantization is None:
        return y.astype(np.float64) if info.dtype.is_float else y
    scales, zero_points = info.quantization.broadcast(y.ndim)
    real: Array = (y - zero_points) * scales
    return real


def _number(x: np.generic) -> str:
    return f"{x:.5g}" if isinstance(x, np.floating) else str(x)


def _figures(y: Array) -> str:
    if y.size <= MOST_VALUES_SHOWN:
        return " ".join(map(_number, y.flat))
    finite = y[np.isfinite(y)]
    figures = []
    if finite.size:
        measures = {"min": finite.min(), "mean": finite.mean(), "max": finite.max()}
        figures = [f"{name} {_number(x)}" for name, x in measures.items()]
    if finite.size < y.size:
        figures.append(f"{y.size - finite.size} NaN or infinite")
    return ", ".join(figures)


def _class_names(y: Array, labels: Labels | None) -> Sequence[str]:
    """A name for each class; none unless `y` is one row of scores for each item of a batch."""
    row = y.shape[1:] if y.ndim > 1 else y.shape
    count = math.prod(row)
    if not y.size or count not in row:
        return ()
    return [""] * count if labels is None else labels.for_classes(count)


def _show_classes(rows: Array, names: Sequence[str], top: int) -> None:
    for item, scores in enumerate(rows):
        if len(rows) > 1:
            say(f"  item {item}")
        for index in np.argsort(-scores.astype(np.float64), kind="stable")[:top]:
            say(f"  {_number(scores[index]):>11}  {index:>5}  {names[index]}".rstrip())
