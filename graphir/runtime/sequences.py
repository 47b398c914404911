"""The Model of a file that takes or gives sequences of tensors, which are lists of arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphir.errors import InputError
from graphir.frontends.sequence_ports import sequences_among, shapes_port
from graphir.runtime.arguments import as_input
from graphir.runtime.model import Model
from graphir.tensor import Array, TensorInfo


def with_sequences(model: Model) -> Model:
    has_any = sequences_among(model.inputs) or sequences_among(model.outputs)
    return SequenceModel(model) if has_any else model


class SequenceModel(Model):
    """Stands before a model that has two ports for each sequence."""

    def __init__(self, inner: Model) -> None:
        self._inner = inner
        self._taken, self._given = sequences_among(inner.inputs), sequences_among(inner.outputs)
        self.sequences = frozenset((*self._taken, *self._given))
        hidden = set(map(shapes_port, self.sequences))
        self.inputs = {name: x for name, x in inner.inputs.items() if name not in hidden}
        self.outputs = {name: y for name, y in inner.outputs.items() if name not in hidden}
        self.size_names = {name: x for name, x in inner.size_names.items() if name not in hidden}
        self._order = [name for name in inner._order if name not in hidden]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        *,
        outputs: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            return self._inner.run(inputs)
        feeds = dict(inputs)
        for name in self._taken:
            feeds[name], feeds[shapes_port(name)] = _packed(
                name, self.inputs[name], feeds.get(name)
            )
        if outputs is not None:
            self._checked_outputs(outputs)
            outputs = [*outputs, *(shapes_port(name) for name in self._given if name in outputs)]
        for name in self._given if isinstance(out, Mapping) else ():
            if out and name in out:
                raise InputError(f"output {name!r} is a sequence, so it takes no buffer")
        results = self._inner.run(feeds, out, outputs=outputs)
        for name in sequences_among(results):
            results[name] = _unpacked(results[name], results.pop(shapes_port(name)))
        return results

    def __call__(self, *inputs: Any) -> Any:
        results = tuple(self.run(self._by_name(inputs)).values())
        return results[0] if len(results) == 1 else results

    def close(self) -> None:
        self._inner.close()


def _packed(name: str, info: TensorInfo, given: Any) -> tuple[Array, Array]:
    if not isinstance(given, list | tuple):
        raise InputError(
            f"input {name!r} is a sequence, so pass a list of arrays, not {given!r:.40}"
        )
    declared = info.shape[1:]
    # Where the file gives the tensors no shape, `info` admits any.
    row = info.at(declared) if type(info) is TensorInfo else info
    arrays = [as_input(f"{name}[{at}]", row, x) for at, x in enumerate(given)]
    if not arrays:
        data = np.zeros((0, *(size or 0 for size in declared)), info.dtype)
        return data, np.zeros((0, len(declared)), np.int64)
    if len(ranks := {x.ndim for x in arrays}) > 1:
        raise InputError(f"input {name!r} has arrays of ranks {sorted(ranks)}; give them one rank")
    shapes = np.array([x.shape for x in arrays], np.int64)
    data = np.zeros((len(arrays), *shapes.max(axis=0)), info.dtype)
    for at, x in enumerate(arrays):
        key: tuple[Any, ...] = at, *map(slice, x.shape)
        data[key] = x
    return data, shapes


def _unpacked(data: Array, shapes: Array) -> list[Array]:
    """A size of -1 stands for an axis that the tensor lacks."""
    keys = ([0 if size < 0 else slice(size) for size in shape] for shape in shapes.tolist())
    return [np.array(data[at, *key]) for at, key in enumerate(keys)]
