"""Which operations of a model some backends can run."""

from collections.abc import Iterator, Sequence

from graphir.backends import Backend
from graphir.errors import GraphirError
from graphir.frontends.nnapi.operation import CONVERTERS, Wiring, Workspace
from graphir.frontends.nnapi.template import Definition, convert
from graphir.graph import Graph, Node
from graphir.graph.template import ValuesNeeded
from graphir.layers import Boundary, Input, Layer
from graphir.passes.assignment import why_not_even_in_parts


def unsupported_operations(definition: Definition, backends: Sequence[Backend]) -> set[str]:
    """The names of those that are unknown or invalid, or have a layer that no backend takes.

    Where only a call can settle an operation's layers, `ref` alone is sure to take them.
    """
    workspace = definition.start(definition.declared_shapes(), {})
    optional = set(definition.optional_inputs().values())
    refused, unsettled = set(), set()
    for wiring in definition.operations:
        if wiring.code not in CONVERTERS:
            refused.add(wiring.name)
        elif any(_has_open_shape(index, workspace) for index in set(wiring.inputs) - optional):
            unsettled.add(wiring.name)
        else:
            try:
                convert(wiring, workspace)
                continue
            except ValuesNeeded:
                unsettled.add(wiring.name)
            except GraphirError:
                # A call may feed other optional inputs than their declared shapes suggest.
                (refused if optional.isdisjoint(wiring.inputs) else unsettled).add(wiring.name)
        _stand_in_for(wiring, workspace)
    for node in _computed_at_each_run(workspace.graph):
        if all(why_not_even_in_parts(node, backend) for backend in backends):
            refused.update(node.origins)
    return refused if any(backend.name == "ref" for backend in backends) else refused | unsettled


def _has_open_shape(index: int, workspace: Workspace) -> bool:
    operand = workspace.operands[index]
    return index not in workspace.values and operand.value is None and not operand.omitted


def _stand_in_for(wiring: Wiring, workspace: Workspace) -> None:
    """Makes inputs of the operation's outputs, so that their readers can still be judged."""
    for index in wiring.outputs:
        operand = workspace.operands[index]
        if operand.info.is_static and not operand.has_unknown_rank:
            stand_in = Input(name=f"operand{index}", info=operand.info)
            workspace.bind(index, workspace.graph.add(stand_in))


def _computed_at_each_run(graph: Graph) -> Iterator[Node[Layer]]:
    varying: set[Node[Layer]] = set()
    for node in graph:
        if isinstance(node.layer, Input) or any(x.node in varying for x in node.inputs):
            varying.add(node)
            if not isinstance(node.layer, Boundary):
                yield node
