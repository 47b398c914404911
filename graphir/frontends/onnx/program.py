"""A model's operators as plain objects: decoded, checked and ordered once for all shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs
import networkx as nx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, helper
from onnx.defs import onnx_opset_version

from graphir.errors import FileError, UnsupportedError, error_context
from graphir.frontends.onnx.tensors import NIBBLES, TensorReader
from graphir.tensor import Array

_READERS_OF_NIBBLES = (
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    "com.microsoft.GatherBlockQuantized",
)


@attrs.frozen
class Reference:
    """An attribute that takes its setting from the call of the function around it."""

    name: str


@attrs.frozen(kw_only=True, eq=False)
class Call:
    """One use of an operator or a function. An omitted input or output has an empty name."""

    name: str
    operator: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, object]
    has_nibbles: bool = False
    """Whether its first input is 4-bit weights, which were read as bytes."""

    @property
    def reads(self) -> list[str]:
        """The names of its inputs, and of what its sub-graphs take from outside."""
        bodies = (body for body in self.attributes.values() if isinstance(body, Body))
        return [*filter(None, self.inputs), *(name for body in bodies for name in body.captures)]


@attrs.frozen(kw_only=True, eq=False)
class Body:
    """A graph, a branch or a function, with each call after those that it depends on."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    calls: Sequence[Call]
    captures: Sequence[str]
    """The tensors that it reads but does not define."""
    ranks: tuple[int, ...] = ()
    """What a graph declares of its inputs, with 0 where it does not say."""
    weights: Mapping[str, Array] = attrs.Factory(dict)
    defaults: Mapping[str, object] = attrs.Factory(dict)
    """A function's settings for the attributes that a call omits."""


def text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not valid UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="replace")


def operator_name(proto: NodeProto | FunctionProto) -> str:
    name = text(proto.op_type if isinstance(proto, NodeProto) else proto.name)
    if domain := _domain(proto.domain):
        name = f"{domain}.{name}"
    return f"{name}:{text(proto.overload)}" if proto.overload else name


def layer_name(node: NodeProto) -> str:
    return text(node.name or next(filter(None, node.output), node.op_type))


def opset_versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    versions = {_domain(entry.domain): entry.version for entry in imports}
    if (opset := versions.get("", 1)) > (newest := onnx_opset_version()):
        raise UnsupportedError(f"opset {opset} is too new; export with opset {newest} or earlier")
    if opset < 1:
        raise FileError(f"there is no opset {opset}")
    return versions


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their sub-graphs."""
    pending = list(nodes)
    for node in pending:
        yield node
        pending += [inner for a in node.attribute if a.HasField("g") for inner in a.g.node]


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else text(domain)


@attrs.frozen
class Decoder:
    """Turns protobuf messages into Bodies."""

    tensors: TensorReader
    opsets: Mapping[str, int]
    nibbles: frozenset[str] = frozenset()
    """The names of the 4-bit weights in reach."""

    def graph(self, graph: GraphProto) -> Body:
        weights = {text(t.name): self.tensors.read_weights(t) for t in graph.initializer}
        weights |= {text(t.values.name): self.tensors.read(t) for t in graph.sparse_initializer}
        inputs, outputs = ([x.name for x in ports] for ports in (graph.input, graph.output))
        nibbles = self.nibbles | {text(t.name) for t in graph.initializer if t.data_type in NIBBLES}
        for name in nibbles.intersection(outputs):
            raise UnsupportedError(f"output {name!r} is of 4 bits; graphir gives 8 bits or more")
        body = attrs.evolve(self, nibbles=nibbles)._body(inputs, outputs, graph.node, weights)
        return attrs.evolve(
            body, ranks=tuple(len(x.type.tensor_type.shape.dim) for x in graph.input)
        )

    def function(self, function: FunctionProto) -> Body:
        decoder = Decoder(self.tensors, {**self.opsets, **opset_versions(function.opset_import)})
        with error_context(f"function {operator_name(function)!r}"):
            body = decoder._body(function.input, function.output, function.node, {})
            check_closed(body)
            return attrs.evolve(body, defaults=decoder.attributes(function.attribute_proto))

    def attributes(self, attributes: Iterable[AttributeProto]) -> dict[str, object]:
        return {text(attribute.name): self._setting(attribute) for attribute in attributes}

    def _body(
        self,
        inputs: Iterable[str],
        outputs: Iterable[str],
        nodes: Iterable[NodeProto],
        weights: Mapping[str, Array],
    ) -> Body:
        inputs, outputs = tuple(map(text, inputs)), tuple(map(text, outputs))
        calls = [self._call(node) for node in nodes]
        given = {*inputs, *weights}
        makers = _makers(calls, given)
        read = dict.fromkeys(
            [*(name for call in calls for name in call.reads), *filter(None, outputs)]
        )
        return Body(
            inputs=inputs,
            outputs=outputs,
            calls=_ordered(calls, makers),
            captures=[x for x in read if x not in makers and x not in given],
            weights=weights,
        )

    def _call(self, node: NodeProto) -> Call:
        name, operator, domain = layer_name(node), operator_name(node), _domain(node.domain)
        with error_context(f"layer {name!r} ({operator})"):
            if not domain and domain not in self.opsets:
                raise FileError("the model does not say which opset it uses")
            nibbles = [x for x in node.input if x in self.nibbles]
            if nibbles and operator not in _READERS_OF_NIBBLES:
                raise UnsupportedError(
                    f"reads {nibbles[0]!r}, but int4 and uint4 serve only as weights to dequantize"
                )
            return Call(
                name=name,
                operator=operator,
                opset=self.opsets.get(domain, 1),
                inputs=tuple(map(text, node.input)),
                outputs=tuple(map(text, node.output)),
                attributes=self.attributes(node.attribute),
                has_nibbles=bool(nibbles) and nibbles[0] == node.input[0],
            )

    def _setting(self, attribute: AttributeProto) -> object:
        if attribute.ref_attr_name:
            return Reference(text(attribute.ref_attr_name))
        match attribute.type:
            case AttributeProto.INT | AttributeProto.FLOAT:
                return helper.get_attribute_value(attribute)
            case AttributeProto.INTS | AttributeProto.FLOATS:
                return tuple(helper.get_attribute_value(attribute))
            case AttributeProto.STRING:
                return text(attribute.s)
            case AttributeProto.STRINGS:
                return tuple(map(text, attribute.strings))
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return self.tensors.read(helper.get_attribute_value(attribute))
            case AttributeProto.GRAPH:
                return self.graph(attribute.g)
        kind = AttributeProto.AttributeType.Name(attribute.type).lower()
        raise UnsupportedError(f"attribute {attribute.name!r} is of type {kind}")


def check_closed(body: Body) -> None:
    """Checks that a model or a function defines all that it reads."""
    for name in body.captures:
        users = (f"layer {call.name!r}" for call in body.calls if name in call.reads)
        raise FileError(f"nothing makes tensor {name!r}, which {next(users, 'an output')} needs")


def _makers(calls: Sequence[Call], given: set[str]) -> dict[str, int]:
    """The position of the call that makes each tensor."""
    makers: dict[str, int] = {}
    for position, call in enumerate(calls):
        for name in filter(None, call.outputs):
            if name in makers or name in given:
                raise FileError(f"layer {call.name!r} makes tensor {name!r}, which already exists")
            makers[name] = position
    return makers


def _ordered(calls: Sequence[Call], makers: Mapping[str, int]) -> Sequence[Call]:
    """The standard asks for ordered files, but some tools do not write them."""
    edges = [(makers[x], at) for at, call in enumerate(calls) for x in call.reads if x in makers]
    if all(maker < user for maker, user in edges):
        return calls
    dependencies: nx.DiGraph[int] = nx.DiGraph(edges)
    dependencies.add_nodes_from(range(len(calls)))
    if not nx.is_directed_acyclic_graph(dependencies):
        cycle = [calls[edge[0]].name for edge in nx.find_cycle(dependencies)]
        raise FileError(f"layers {cycle[:8]} form a cycle")
    return [calls[at] for at in nx.lexicographical_topological_sort(dependencies)]
