"""The Graph: named nodes in a networkx DAG."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, cast

import attrs
import networkx as nx
import numpy as np

from graphir.errors import GraphError, ShapeError, error_context
from graphir.graph.cutting import Ends, cut, find_tensor
from graphir.graph.inference import inferred, with_tuples
from graphir.graph.node import L, Node, Operand, Value
from graphir.graph.order import Ranks, ancestors_first
from graphir.graph.sizing import needed_for, size_names, symbols_made
from graphir.graph.text import as_text
from graphir.layers import Constant, Input, Layer, Output
from graphir.layers.sizing import SizeTensor, Sizing
from graphir.limits import check_layer_count, check_tensor
from graphir.sizes import Condition, Dim, is_open, noting, symbol, symbols_of
from graphir.tensor import Array, DType, Quantization, TensorInfo

if TYPE_CHECKING:
    from graphir.graph.template import Template


@attrs.define
class _Scope:
    name: str
    origins: tuple[str, ...]
    stack: list[_Scope]
    added: list[Node[Layer]] = attrs.Factory(list)

    def __enter__(self) -> list[Node[Layer]]:
        self.stack.append(self)
        return self.added

    def __exit__(self, *_: object) -> None:
        self.stack.pop()


class Graph:
    """Layers wired into a DAG, with every tensor's type and shape, in which sizes may be open.

    `dag` is the networkx view, for reading: its nodes are Node objects, and an edge's key is
    the consumer's input slot. Edit through the methods here, which keep it valid.
    """

    def __init__(self) -> None:
        self.dag: nx.MultiDiGraph[Node[Layer]] = nx.MultiDiGraph()
        self.template: Template | None = None
        """What builds this graph for other input shapes. Any edit drops it."""
        self.metadata: dict[str, str] = {}
        """Notes on the model, such as its file's. `save` and `compile` keep them."""
        self.conditions: list[Condition] = []
        """What its maker took for granted of the open sizes, beyond what the layers ask."""
        self._sizings: dict[Node[Layer], None] = {}
        self._size_names: set[str] = set()
        self._by_name: dict[str, Node[Layer]] = {}
        self._name_counts: Counter[str] = Counter()
        self._ports: dict[tuple[bool, str], Node[Layer]] = {}
        self._scopes: list[_Scope] = []
        self._ranks = Ranks()
        # Most passes change nothing, and need not sort the graph again.
        self._order: list[Node[Layer]] | None = None

    def __len__(self) -> int:
        return len(self._by_name)

    def __contains__(self, node: Node[Layer]) -> bool:
        return self._by_name.get(node.name) is node

    def __getitem__(self, name: str) -> Node[Layer]:
        if name not in self._by_name:
            raise GraphError(f"the graph has no layer called {name!r}")
        return self._by_name[name]

    def __iter__(self) -> Iterator[Node[Layer]]:
        """All nodes, each after its inputs: depth first from the outputs, then unused ones.

        A layer that gives a size its value comes before all that have that size.
        """
        if self._order is None:
            ports = list(self._ports.values())
            first = [node for node in ports if self._sizings and not node.inputs]
            self._order = ancestors_first([*first, *self._sizings, *ports, *self.dag])
        return iter(self._order)

    @property
    def inputs(self) -> dict[str, Value]:
        """What the caller feeds, by name, in order."""
        return {
            node.layer.name: node.output
            for node in self._ports.values()
            if isinstance(node.layer, Input) and node.layer.initial is None
        }

    @property
    def outputs(self) -> dict[str, Value]:
        """What the caller gets, by name, in order."""
        return {
            node.layer.name: node.inputs[0]
            for node in self._ports.values()
            if isinstance(node.layer, Output) and not node.layer.is_state
        }

    @property
    def states(self) -> dict[str, tuple[Value, Value]]:
        """Each state's value at the start of a call and at its end."""
        pairs = {}
        for node in self._ports.values():
            if isinstance(node.layer, Input) and node.layer.initial is not None:
                update = self._ports.get((False, node.layer.name))
                pairs[node.layer.name] = node.output, update.inputs[0] if update else node.output
        return pairs

    def tensor(self, name: str) -> Value:
        """An input, an output, or an inner tensor by its name in the file or by its layer's."""
        return find_tensor(self, name)

    def cut(self, *, inputs: Ends = (), outputs: Ends | None = None) -> Graph:
        """A new graph of only the layers that `outputs` need, in which `inputs` are fed.

        Each is a list of tensors or their names, or a dict of them by new names. The graph's own
        inputs come after the new ones, as far as they are still needed.
        """
        return cut(self, inputs, outputs)

    def add(self, layer: Layer, *inputs: Value, name: str | None = None) -> Value:
        """Adds a layer that has one output, and returns that."""
        return self.add_node(layer, *inputs, name=name).output

    def add_node(self, layer: L, *inputs: Value, name: str | None = None) -> Node[L]:
        """Adds any layer. A name that is taken gets a number."""
        if not isinstance(layer, Layer):
            raise GraphError(f"takes a Layer object, such as Unary(function='exp'), not {layer!r}")
        scope = self._scopes[-1] if self._scopes else None
        kind = layer.kind.lower()
        name = self._free_name(name or (f"{scope.name}/{kind}" if scope else kind))
        with error_context(layer.kind if scope else f"layer {name!r} ({layer.kind})"):
            layer = with_tuples(layer)
            self._check_wiring(layer, inputs)
            check_layer_count(len(self) + 1)
            # `conditions_of` asks again, when it is clear which layers stay.
            with noting():
                infos = inferred(layer, [value.info for value in inputs])
            for info in infos:
                check_tensor(info)
        node = Node(self, name, layer, inputs, origins=scope.origins if scope else (name,))
        node.outputs = tuple(Value(node, slot, info) for slot, info in enumerate(infos))
        self._insert(node)
        if scope:
            scope.added.append(node)
        return node

    def constant(
        self, data: Array, quantization: Quantization | None = None, name: str | None = None
    ) -> Value:
        """Adds `data` without copying it: nobody may write to it afterwards."""
        view = np.asarray(data).view()
        view.flags.writeable = False
        return self.add(Constant(data=view, quantization=quantization), name=name)

    def size_tensor(self, sizes: Any, dtype: DType = DType.INT64) -> Value:
        """Adds a size, or an array of them, of which any may be open."""
        array = np.array(sizes, object)
        if not is_open(*array.flat):
            return self.constant(array.astype(dtype))
        if not all(isinstance(size, Dim | int | np.integer) for size in array.flat):
            raise GraphError(f"only whole numbers can stand beside an open size, not {sizes}")
        return self.add(SizeTensor(sizes=tuple(array.flat), shape=array.shape, dtype=dtype))

    def new_size(self, what: str, signed: bool = False) -> int:
        """A size that only a run will tell, under a name that is free."""
        name = what
        while name in self._size_names:
            self._name_counts[what] += 1
            name = f"{what}_{self._name_counts[what]}"
        self._size_names.add(name)
        return symbol(name, signed=signed, late=True)

    def operands(self, *operands: Operand, like: Value) -> list[Value]:
        """The operands as values. Numbers are copied into constants of `like`'s type."""

        def value(x: Operand) -> Value:
            has_sizes = is_open(*x) if isinstance(x, tuple | list) else is_open(x)
            if has_sizes and like.info.quantization is None:
                return self.size_tensor(x, like.info.dtype)
            return x if isinstance(x, Value) else self.constant(*_numbers_like(x, like.info))

        return list(map(value, operands))

    def is_port(self, node: Node[Layer]) -> bool:
        return _port(node.layer) is not None

    def scope(
        self, name: str, origins: Sequence[str] = ()
    ) -> AbstractContextManager[list[Node[Layer]]]:
        """Nodes added inside stand for `origins` (by default `name`) and are named after `name`.

        Yields the growing list of those nodes.
        """
        return _Scope(name, tuple(origins) or (name,), self._scopes)

    def rename(self, node: Node[Layer], name: str) -> None:
        """A name that is taken gets a number."""
        del self._by_name[node.name]
        node.name = self._free_name(name)
        self._by_name[node.name] = node

    def set_input(self, node: Node[Layer], slot: int, value: Value) -> None:
        """Feeds one input of `node` from `value`, which must be of the same shape and type."""
        old = node.inputs[slot]
        if value.node not in self:
            raise GraphError(f"{value.name!r} is not part of this graph")
        if value.node is node:
            raise GraphError(f"layer {node.name!r} cannot read itself; leave it out of the users")
        if value.info != old.info:
            raise ShapeError(f"{value.info} cannot stand in for {old.name!r}, which is {old.info}")
        self._ranks.put_below(value.node, node)
        self.dag.remove_edge(old.node, node, slot)
        self.dag.add_edge(value.node, node, slot)
        inputs = list(node.inputs)
        inputs[slot] = value
        node.inputs = tuple(inputs)
        self._note_edit()

    def replace(self, old: Value, new: Value, users: Iterable[Node[Layer]] | None = None) -> None:
        """Makes the users of `old` (all of them, by default) read `new` instead."""
        for user in old.users if users is None else users:
            # The edges give the slots without a search through all the inputs of a wide concat.
            slots: list[Any] = list(self.dag.succ[old.node].get(user, ()))
            for slot in slots:
                if user.inputs[slot] is old:
                    self.set_input(user, slot, new)

    def prune(self, nodes: Iterable[Node[Layer]] | None = None) -> list[Node[Layer]]:
        """Removes those of `nodes` (all, by default) that nothing uses, and what only they used.

        Returns the removed nodes, which have lost their outputs. Inputs and outputs stay.
        """
        if nodes is None and self._sizings:
            needed = needed_for(self._ports.values(), self._sizings)
            self.discard(removed := [node for node in self if node not in needed])
            gone = frozenset().union(*map(symbols_made, removed))
            self.conditions = [c for c in self.conditions if not gone & symbols_of(c.excess)]
            return removed[::-1]
        unused = (node for node, users in self.dag.adjacency() if not users)
        pending, removed = list(unused if nodes is None else nodes), []
        while pending:
            node = pending.pop()
            stays = _port(node.layer) or node in self._sizings
            if node in self and not self._is_used(node) and not stays:
                self.discard([node])
                pending += [value.node for value in node.inputs]
                removed.append(node)
        return removed

    def discard(self, nodes: Sequence[Node[Layer]]) -> None:
        """Removes exactly these nodes, which come inputs first and which no others use."""
        for node in reversed(nodes):
            if self._is_used(node):
                raise GraphError(f"cannot remove layer {node.name!r}: its result is used")
            self.dag.remove_node(node)
            del self._by_name[node.name]
            self._ranks.remove(node)
            self._sizings.pop(node, None)
            if port := _port(node.layer):
                del self._ports[port]
            # With the reference cycle broken, large weights are freed at once.
            node.outputs = ()
            self._note_edit()

    def copy(self) -> Graph:
        """A graph that can be edited apart from this one. Layers and weights are shared."""
        graph = Graph()
        graph.metadata, graph.conditions = dict(self.metadata), list(self.conditions)
        twins: dict[Node[Layer], Node[Layer]] = {}
        for node in self:
            inputs = tuple(twins[value.node].outputs[value.slot] for value in node.inputs)
            twin = attrs.evolve(node, graph=graph, inputs=inputs, refusals=dict(node.refusals))
            twin.outputs = tuple(attrs.evolve(value, node=twin) for value in node.outputs)
            graph._insert(twin)
            twins[node] = twin
        return graph

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return f"<Graph of {len(self)} nodes: {list(self.inputs)} -> {list(self.outputs)}>"

    def _note_edit(self) -> None:
        self.template = self._order = None

    def _is_used(self, node: Node[Layer]) -> bool:
        return any(self.dag.successors(node))

    def _repr_svg_(self) -> str | None:
        from graphir.display.svg import svg_for_a_notebook
        from graphir.graph.sketch import Sketch

        (sketch := Sketch({})).add_graph(self)
        return svg_for_a_notebook(sketch.boxes, list(sketch.arrows))

    def _free_name(self, wanted: str) -> str:
        name = wanted
        while name in self._by_name:
            self._name_counts[wanted] += 1
            name = f"{wanted}_{self._name_counts[wanted]}"
        return name

    def _check_wiring(self, layer: Layer, inputs: tuple[Value, ...]) -> None:
        for value in inputs:
            if not isinstance(value, Value):
                raise GraphError(f"an input is a {type(value).__name__}, not a value of the graph")
            if value.node not in self:
                raise GraphError(f"input {value.name!r} is not part of this graph")
        if (port := _port(layer)) in self._ports:
            raise GraphError(f"the graph already has an {layer.kind.lower()} called {port[1]!r}")
        if isinstance(layer, Input | Output):
            self._check_state(layer, inputs)

    def _check_state(self, layer: Input | Output, inputs: tuple[Value, ...]) -> None:
        """A state's two ends are paired by their name."""
        if isinstance(layer, Input):
            is_clash = layer.initial is not None and (False, layer.name) in self._ports
        else:
            start = self._ports.get((True, layer.name))
            state = start.output if start and cast(Input, start.layer).initial is not None else None
            if layer.is_state and inputs and (state is None or state.info != inputs[0].info):
                raise GraphError(f"there is no state {layer.name!r} of type {inputs[0].info}")
            is_clash = state is not None and not layer.is_state
        if is_clash:
            raise GraphError(f"a state and an output cannot both be called {layer.name!r}")

    def _insert(self, node: Node[Layer]) -> None:
        self._by_name[node.name] = node
        self._ranks.add(node)
        self.dag.add_node(node)
        for slot, value in enumerate(node.inputs):
            self.dag.add_edge(value.node, node, slot)
        if port := _port(node.layer):
            self._ports[port] = node
        if isinstance(node.layer, Sizing) and node.layer.new_sizes:
            self._sizings[node] = None
        if isinstance(node.layer, Sizing | Input):
            self._size_names |= size_names(node)
        self._note_edit()


def _port(layer: Layer) -> tuple[bool, str] | None:
    return (isinstance(layer, Input), layer.name) if isinstance(layer, Input | Output) else None


def _numbers_like(numbers: Any, like: TensorInfo) -> tuple[Array, Quantization | None]:
    if like.quantization is not None:
        raise GraphError(f"numbers beside {like} need a quantization: make a constant of them")
    try:
        given = np.asarray(numbers)
    except ValueError as error:
        raise GraphError(f"cannot make a constant of these numbers: {error}") from None
    DType.of(given.dtype)
    with np.errstate(all="ignore"):
        data = given.astype(like.dtype.numpy)
    if not like.dtype.is_float and not np.array_equal(data, given):
        raise GraphError(f"{numbers!r} does not fit in {like.dtype}; cast the other operand")
    return data, None
