"""Gives each tensor of a partition a view, so that most data movement costs nothing.

A slice, transpose, broadcast or reshape is just another view of its input. The other way
round, a layer writes straight into its part of the concat, pad or output that it feeds.
"""

from collections.abc import Iterable, Iterator, Sequence

from graphir.graph import Node, Value
from graphir.kernel.nest import Nest, copy
from graphir.kernel.views import View
from graphir.layers import Concat, Input, Layer, Pad, Reshape
from graphir.layers.indexing import Scatter


class Storage:
    """The views of a partition's tensors. Visit its nodes in order, reading before writing."""

    def __init__(
        self, nodes: Sequence[Node[Layer]], inputs: Iterable[Value], outputs: Iterable[Value]
    ) -> None:
        self._views = {value: View.like(value.info) for value in inputs}
        self._homes = {value: View.like(value.info) for value in outputs}
        inside = set(nodes)
        for node in reversed(nodes):
            for value, part in self._parts(node):
                if value.node in inside and part is not None and part.is_pitched:
                    self._homes.setdefault(value, part)

    def read(self, value: Value) -> View:
        if value not in self._views:
            assert value.constant is not None, f"{value} is read before it is written"
            self._views[value] = View.of(value.constant)
        return self._views[value]

    def write(self, value: Value) -> View:
        """Where to compute `value`. Its rows are dense and evenly spaced."""
        self._views[value] = self._home(value)
        return self._views[value]

    def alias(self, value: Value, view: View) -> list[Nest]:
        """Makes `value` the elements of `view`: by a copy only if it has a home elsewhere."""
        if value in self._homes:
            return move(self.write(value), view)
        self._views[value] = view
        return []

    def _home(self, value: Value) -> View:
        if value not in self._homes:
            self._homes[value] = View.like(value.info)
        return self._homes[value]

    def _parts(self, node: Node[Layer]) -> Iterator[tuple[Value, View | None]]:
        """Each input that appears unchanged in the node's output, and where."""
        match node.layer:
            case Reshape() if node.output in self._homes:
                yield node.inputs[0], self._homes[node.output].reshape(node.inputs[0].shape)
            case Concat(axis=axis):
                sizes = [value.shape[axis] for value in node.inputs]
                parts = split(self._home(node.output), axis, sizes)
                for value, part in zip(node.inputs, parts, strict=True):
                    if value.info.quantization == node.output.info.quantization:
                        yield value, part
            case Scatter() if _may_overwrite(node):
                yield node.inputs[0], self._home(node.output)
            case Pad(mode="constant", padding=padding):
                yield node.inputs[0], interior(self._home(node.output), padding)


def _may_overwrite(node: Node[Layer]) -> bool:
    """Whether the first input can be computed in the output's place, and then be changed there."""
    x, *others = node.inputs
    if x.sole_user is None or x in others or x.info != node.output.info:
        return False
    has_parts = isinstance(x.node.layer, Reshape | Concat | Pad | Scatter)
    return not has_parts or all(each.made_by(Input) for each in x.node.inputs)


def move(output: View, source: View) -> list[Nest]:
    """A copy, unless the elements are in place already."""
    same_start = output.buffer is source.buffer and output.offset == source.offset
    strides = zip(output.shape, output.strides, source.strides, strict=True)
    if same_start and all(size == 1 or ours == theirs for size, ours, theirs in strides):
        return []
    return [copy(output, source)]


def split(whole: View, axis: int, sizes: Sequence[int]) -> Iterator[View]:
    start = 0
    for size in sizes:
        yield whole.slice(axis, start, size)
        start += size


def interior(padded: View, padding: Sequence[tuple[int, int]]) -> View:
    for axis, (before, after) in enumerate(padding):
        padded = padded.slice(axis, before, padded.shape[axis] - before - after)
    return padded


def borders(padded: View, padding: Sequence[tuple[int, int]]) -> Iterator[View]:
    """Blocks that together are all but the interior."""
    for axis, (before, after) in enumerate(padding):
        sizes = [before, padded.shape[axis] - before - after, after]
        head, padded, tail = split(padded, axis, sizes)
        yield from (block for block in (head, tail) if block.size)
