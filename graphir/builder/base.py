"""What the builder's families of methods share: the graph, its boundary and its constants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import attrs
import numpy as np
import numpy.typing as npt

from graphir.builder.arguments import whole
from graphir.builder.ranges import warn_if_lost
from graphir.errors import GraphError, ShapeError
from graphir.graph import Graph, Operand, Value
from graphir.graph.bodies import Argument
from graphir.graph.equality import Equality
from graphir.graph.sizing import symbols_made
from graphir.layers import Arithmetic, Input, Layer, Output, SizeTensor
from graphir.layers.base import Rounding
from graphir.sizes import Dim, is_open, noting, symbol, symbols_of
from graphir.tensor import Array, DType, Quantization, TensorInfo


class LayerOptions(TypedDict, total=False):
    """The keywords of every method that computes with real values."""

    name: str | None
    quantization: Quantization | None
    """The output's, if the input is quantized. By default it is the first input's."""
    rounding: Rounding


class BuilderBase:
    """Holds the graph under construction. Each family of methods is a subclass."""

    def __init__(self) -> None:
        self._graph = Graph()
        self._open_bodies = 0

    def input(
        self,
        name: str,
        shape: Sequence[int | str],
        dtype: npt.DTypeLike = "float32",
        quantization: Quantization | None = None,
    ) -> Value:
        """A tensor that the caller feeds. Positional inputs are in the order of these calls.

        A name in `shape` is an open size, which each call gives a value.
        """
        self._check_outermost("input")
        if isinstance(shape, tuple | list):
            shape = [symbol(checked_name(n)) if isinstance(n, str) else n for n in shape]
        info = TensorInfo(shape, dtype, checked_quantization(quantization))
        if names := {each.name for each in symbols_of(*info.shape)}:
            made = {each.name for node in self._graph.dag for each in symbols_made(node)}
            for taken in sorted(names & made):
                raise GraphError(f"size {taken!r} comes from the data; give {name!r} another")
        return self._graph.add(Input(name=checked_name(name), info=info), name=name)

    def output(self, name: str, value: Operand) -> None:
        """Gives `value` to the caller. Outputs are in the order of these calls."""
        self._check_outermost("output")
        self._graph.add_node(Output(name=checked_name(name)), self._tensor(value), name=name)

    def constant(
        self,
        data: npt.ArrayLike,
        dtype: npt.DTypeLike | None = None,
        quantization: Quantization | None = None,
        *,
        name: str | None = None,
    ) -> Value:
        """Fixed numbers, or with `quantization` fixed codes. Writable data is copied.

        Without a `dtype`, float64 becomes float32, and Python's ints int32 if they fit.
        """
        if (sizes := _open_sizes(data)) is not None and quantization is None:
            layer = SizeTensor(
                sizes=tuple(sizes.flat), shape=sizes.shape, dtype=dtype or DType.INT32
            )
            return self._add(layer, name=name)
        array = _private_array(data, dtype)
        return self._graph.constant(array, checked_quantization(quantization), layer_name(name))

    def state(
        self,
        name: str,
        initial: npt.ArrayLike,
        dtype: npt.DTypeLike | None = None,
        quantization: Quantization | None = None,
    ) -> Value:
        """A tensor that starts as `initial`, and keeps between calls what `update_state` sets."""
        self._check_outermost("state")
        array = _private_array(initial, dtype)
        info = TensorInfo(array.shape, array.dtype, checked_quantization(quantization))
        return self._graph.add(Input(name=checked_name(name), info=info, initial=array), name=name)

    def update_state(self, state: Value | str, value: Operand) -> None:
        """Makes `value` what the next call finds in a state, given as itself or by its name."""
        self._check_outermost("update_state")
        for name, (start, _) in self._graph.states.items():
            if start is state or (isinstance(state, str) and name == state):
                update = Output(name=name, is_state=True)
                self._graph.add_node(update, self._like(start, value), name=f"{name}/next")
                return
        raise GraphError(f"{state!r} is not one of the states, {list(self._graph.states)}")

    def layer(self, layer: Layer, *inputs: Operand, name: str | None = None) -> Any:
        """Adds any layer of `graphir.layers`, or your own. Returns a Value, or a tuple of them."""
        node = self._graph.add_node(layer, *map(self._tensor, inputs), name=layer_name(name))
        return node.output if len(node.outputs) == 1 else node.outputs

    def hint(self, value: Value, backend: str) -> Value:
        """Has `compile` try `backend` first for the layer that makes `value`. Returns `value`."""
        self._tensor(value).node.hint = checked_name(backend)
        return value

    def build(self) -> Graph:
        """The graph so far, less what no output needs. Later calls do not change it."""
        if not self._graph.outputs:
            raise GraphError("the graph has no output; call output(name, value) before build()")
        graph = self._graph.copy()
        graph.prune()
        if any(isinstance(node.layer, Argument) for node in graph.dag):
            raise GraphError(
                "a tensor of a loop's step is used outside it; return it from the step"
            )
        return graph

    def _check_outermost(self, method: str) -> None:
        if self._open_bodies:
            raise GraphError(f"call {method}() outside the functions of a branch or a loop")

    @contextmanager
    def _checked_in_each_call(self, method: str, name: str | None) -> Iterator[None]:
        """Keeps what `same` and `at_least` take for granted inside it."""
        with noting() as noted:
            yield
        self._graph.conditions += [
            each._replace(layer=layer_name(name) or method) for each in noted
        ]

    def _named(self, result: Value, source: Value, name: str | None) -> Value:
        """Names the layer that made `result`, unless it took none."""
        if name is not None and result is not source:
            self._graph.rename(result.node, checked_name(name))
        return result

    def _add(self, layer: Layer, *inputs: Value, name: str | None) -> Value:
        return self._graph.add(layer, *inputs, name=layer_name(name))

    def _compute(self, layer: Arithmetic, *inputs: Value, options: LayerOptions) -> Value:
        if unknown := options.keys() - LayerOptions.__annotations__.keys():
            raise GraphError(f"{layer.kind} has no option {', '.join(map(repr, sorted(unknown)))}")
        layer = attrs.evolve(
            layer,
            quantization=checked_quantization(options.get("quantization")),
            rounding=options.get("rounding", layer.rounding),
        )
        result = self._add(layer, *inputs, name=options.get("name"))
        if layer.quantization is None:
            warn_if_lost(layer, result.info)
        return result

    def _tensor(self, x: Operand, dtype: DType | None = None) -> Value:
        """A value of this graph as it is, or numbers as a constant."""
        if isinstance(x, Equality):
            x = x.as_value()
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if x.graph is not self._graph:
            raise GraphError(f"{x.name!r} belongs to another builder or graph")
        return x

    def _like(self, partner: Value, x: Operand) -> Value:
        """As `_tensor`, with numbers in the type of `partner`."""
        if partner.info.quantization is not None and not isinstance(x, Value):
            raise GraphError(
                f"numbers beside {partner.info} need a quantization: "
                "pass constant(codes, quantization=...)"
            )
        return self._tensor(x, partner.info.dtype)

    def _alike(self, *operands: Operand) -> list[Value]:
        """All as values, with numbers in the type of the first value among them."""
        if not operands:
            raise ShapeError("takes at least one tensor")
        first = next((x for x in operands if isinstance(x, Value)), operands[0])
        partner = self._tensor(first)
        return [partner if x is first else self._like(partner, x) for x in operands]

    def _weights(self, x: Value, weights: Operand, bias: Operand | None) -> list[Value]:
        """The operands of a product after x. The bias of a quantized x is int32, or int64."""
        w = self._like(x, weights)
        if bias is None:
            return [w]
        if x.info.quantization is None:
            return [w, self._like(x, bias)]
        return [w, self._tensor(bias, DType.INT64 if x.info.dtype is DType.INT16 else DType.INT32)]


def checked_quantization(quantization: Quantization | None) -> Quantization | None:
    if not isinstance(quantization, Quantization | None):
        raise GraphError(f"pass Quantization(scale, zero_point), not {quantization!r}")
    return quantization


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise GraphError(f"a name is a string that is not empty, not {name!r}")
    return name


def layer_name(name: str | None) -> str | None:
    return None if name is None else checked_name(name)


def _open_sizes(data: object) -> Array | None:
    """`data` as an array of objects, if it is sizes of which some are open."""
    if not _has_open_size(data):
        return None
    sizes = np.array(data, object)
    return np.array([whole("a list with an open size", n) for n in sizes.flat], object).reshape(
        sizes.shape
    )


def _has_open_size(data: object) -> bool:
    if not isinstance(data, tuple | list):
        return isinstance(data, Dim)
    return is_open(*data) or any(_has_open_size(x) for x in data if isinstance(x, tuple | list))


def _private_array(data: npt.ArrayLike, dtype: npt.DTypeLike | None) -> Array:
    """`data` as a read-only array that nobody else can write to."""
    if isinstance(data, Equality):
        raise GraphError(f"a comparison of {data.left.name!r} is not a constant")
    try:
        given = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise GraphError(f"cannot make a tensor of these numbers: {error}") from None
    if given.dtype.name not in list(DType):
        raise GraphError(f"a tensor is a Value or an array of numbers, not {data!r:.80}")
    wanted = _usual_type(data, given) if dtype is None else DType.of(dtype)
    with np.errstate(all="ignore"):
        array = given.astype(wanted.numpy, copy=_is_writable(given))
    if not wanted.is_float and array is not given and not np.array_equal(array, given):
        raise GraphError(f"{data!r:.80} does not fit in {wanted}")
    array.flags.writeable = False
    return array


def _usual_type(data: npt.ArrayLike, given: Array) -> DType:
    dtype = DType.of(given.dtype)
    python_ints = dtype is DType.INT64 and not isinstance(data, np.ndarray | np.generic)
    if python_ints and np.array_equal(given.astype(np.int32), given):
        return DType.INT32
    return DType.FLOAT32 if dtype is DType.FLOAT64 else dtype


def _is_writable(array: Array) -> bool:
    """Whether the array, or the one that it is a view of, can be written to."""
    return array.flags.writeable or (
        isinstance(array.base, np.ndarray) and array.base.flags.writeable
    )
