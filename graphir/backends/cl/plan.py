"""The launches of a partition, as they are collected."""

import itertools
from collections.abc import Iterable, Sequence

import attrs

from graphir.backends.base import Options
from graphir.backends.cl.bottlenecks import Bottleneck
from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.nests import nest_launches, reduction_launches, side_by_side
from graphir.backends.cl.norms import Norm
from graphir.kernel.describe import reshaped
from graphir.kernel.formula import Formula, operand
from graphir.kernel.nest import Nest, compute, copy
from graphir.kernel.views import COUNTING, Buffer, View
from graphir.tensor import DType, Shape

_MOST_PARTS = 8
_NARROWING = Formula.of(operand(0).cast(DType.FLOAT16))
_WIDENING = Formula.of(operand(0, DType.FLOAT16).cast(DType.FLOAT32))


@attrs.define
class Plan:
    """Work is added in the order in which it runs.

    A kernel may work out an input for itself, from what that was made of. The launch that made it
    is then dropped, unless something else reads it.
    """

    device: Device
    options: Options
    launches: list[Launch] = attrs.Factory(list)
    layer: str = ""
    """The name of the layer that is being lowered."""
    layers: dict[Launch, str] = attrs.Factory(dict)
    norms: dict[Buffer, Norm] = attrs.Factory(dict)
    """The buffers that hold nothing but the result of a norm."""
    bottlenecks: dict[Buffer, Bottleneck] = attrs.Factory(dict)
    """The small products that made these buffers, which another may take into its own launch."""
    _parts: tuple[Launch | None, Sequence[Nest]] = (None, ())
    _maps: dict[Buffer, tuple[Nest, Launch]] = attrs.Factory(dict)

    def add(self, *work: Launch | Nest) -> None:
        for given in work:
            each = self._with_casts_inside(given) if isinstance(given, Nest) else given
            new = nest_launches(each, self.device) if isinstance(each, Nest) else [each]
            self.launches += new
            self.layers |= dict.fromkeys(new, self.layer)
            for view in (view for launch in new for view in launch.writes.values()):
                self._maps.pop(view.buffer, None)
            if isinstance(each, Nest) and new and _is_plain_map(each):
                self._maps[each.output.buffer] = each, new[0]

    def add_part(self, nest: Nest) -> None:
        """A nest that fills a part of a buffer shares a launch with those of the parts before."""
        last, parts = self._parts
        buffer = nest.output.buffer
        if (
            nest.output.size == 0
            or nest.lookups
            or nest.reduce
            or any(x.buffer is buffer for x in nest.operands)
        ):
            self.add(nest)
            return
        has_room = last in self.launches[-1:] and len(parts) < _MOST_PARTS
        if has_room and parts[0].output.buffer is buffer:
            parts = [*parts, self._with_casts_inside(nest)]
            self.launches.pop()
            self.add(side_by_side(parts, self.device))
        else:
            parts = [self._with_casts_inside(nest)]
            self.add(*parts)
        self._parts = self.launches[-1], parts

    def forget(self) -> None:
        """From here on, nothing that was made so far is worked out again. For reused buffers."""
        self._maps.clear()
        self.bottlenecks.clear()

    def needed(self, ports: Iterable[Buffer]) -> list[Launch]:
        """The launches that lead to these buffers."""
        wanted, kept = set(ports), []
        for launch in reversed(self.launches):
            if launch.fault or any(view.buffer in wanted for view in launch.writes.values()):
                wanted.update(view.buffer for view in launch.reads.values())
                kept.append(launch)
        return kept[::-1]

    def recipe(self, x: View) -> Nest | None:
        """The element-wise nest that made all of x, in x's shape."""
        if x.buffer not in self._maps or not is_whole(x):
            return None
        nest, _ = self._maps[x.buffer]
        operands = [view for each in nest.operands if (view := each.reshape(x.shape))]
        if x.dtype is not nest.output.dtype:
            return None
        return compute(x, nest.formula, *operands) if len(operands) == len(nest.operands) else None

    def unrounded(self, x: View) -> View:
        """The float32 tensor that x was cast from, if there is one. Otherwise x."""
        made = self.recipe(x)
        return made.operands[0] if made and made.formula == _NARROWING else x

    def take_over(self, x: View) -> bool:
        """Drops the launch of x's recipe, unless x has been read. The caller must then write x."""
        _, launch = self._maps[x.buffer]
        if any(view.buffer is x.buffer for later in self._after(launch) for view in later.views):
            return False
        self.launches.remove(launch)
        del self._maps[x.buffer]
        return True

    def reduce(self, nest: Nest, to: Epilogue) -> None:
        """The epilogue, whose views have the nest's shape, stands for the nest's output."""
        self.add(*reduction_launches(self._with_casts_inside(nest), to, self.device))

    def reshape(self, x: View, shape: Shape) -> View:
        """x in another shape, copied if its strides cannot express that. Not for an output."""
        nests, view = reshaped(x, shape)
        self.add(*nests)
        return view

    def dense(self, x: View) -> View:
        """x in row-major order, from the start of a buffer."""
        if x.is_dense and not x.offset:
            return self.reshape(x, x.shape)
        if (data := x.constant) is not None:
            return View.of(data)
        self.add(copy(dense := View.new(x.shape, x.dtype), x))
        return dense

    def _with_casts_inside(self, nest: Nest) -> Nest:
        """It reads what its operands were converted from."""
        looked_up = {at for x in nest.lookups for at in (x.operand, x.index_operand)}
        views, terms = list(nest.operands), []
        for at, view in enumerate(nest.operands):
            made, term = self.recipe(view), operand(at, view.dtype)
            if (
                made
                and at not in looked_up
                and made.formula in (_NARROWING, _WIDENING)
                and self._still_holds(made, nest)
            ):
                (views[at],) = made.operands
                term = made.formula(operand(at, views[at].dtype))
            terms.append(term)
        if tuple(views) == nest.operands:
            return nest
        return attrs.evolve(nest, formula=Formula.of(nest.formula(*terms)), operands=tuple(views))

    def _still_holds(self, recipe: Nest, reader: Nest) -> bool:
        """A layer's own nests may write over what an earlier one of them read."""
        _, launch = self._maps[recipe.output.buffer]
        written = [view for later in self._after(launch) for view in later.writes.values()]
        return all(x.buffer is not recipe.operands[0].buffer for x in (reader.output, *written))

    def _after(self, launch: Launch) -> Iterable[Launch]:
        return itertools.takewhile(lambda later: later is not launch, reversed(self.launches))


def is_whole(x: View) -> bool:
    """Whether x is all of its buffer, in order."""
    return x.is_dense and x.nbytes == x.buffer.nbytes


def _is_plain_map(nest: Nest) -> bool:
    is_in_place = any(x.buffer is nest.output.buffer for x in nest.operands)
    is_plain = not (nest.reduce or nest.lookups or nest.ordered or is_in_place)
    counts = any(x.buffer is COUNTING for x in nest.operands)
    return is_plain and not counts and is_whole(nest.output)
