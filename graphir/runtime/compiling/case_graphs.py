"""Settles, in the graph of one case, what is known when a call starts."""

from collections.abc import Iterator, Sequence

from graphir.graph import Graph
from graphir.graph.bodies import with_branch_taken
from graphir.graph.sizing import conditions_of, free_symbols, symbols_made
from graphir.layers import Constant, If, ReadSizes, SizeTensor
from graphir.runtime.cases import Checks, Question, within_limits
from graphir.runtime.compiling.staging import names_of
from graphir.sizes import Evaluation, symbols_of

# Each branch that is settled beforehand may double the programs. Later ones are taken in the run.
_MOST_SETTLED_BRANCHES = 3


def take_input_readings(graph: Graph) -> Iterator[tuple[str, Sequence[str | None]]]:
    """Sizes that inputs hold are known from the start of a call, like those of their shapes."""
    for name, value in graph.inputs.items():
        for node in value.users:
            if isinstance(node.layer, ReadSizes) and not any(x.late for x in symbols_made(node)):
                yield name, names_of(node.layer.new_sizes)
                graph.discard([node])


def with_branches_settled(graph: Graph, branches: Sequence[bool]) -> Graph | Question:
    for taken in range(_MOST_SETTLED_BRANCHES + 1):
        if (found := next(_foreseen_branches(graph), None)) is None:
            break
        if taken < len(branches):
            graph = with_branch_taken(graph, graph[found[0]], branches[taken])  # type: ignore[arg-type]
        elif taken < _MOST_SETTLED_BRANCHES:
            return Question(branch=Evaluation([found[1]]))
    return graph


def checks_of(graph: Graph) -> Checks:
    known = free_symbols(graph)
    conditions = [*conditions_of(graph), *within_limits(graph)]
    return Checks([each for each in conditions if symbols_of(each.excess) <= known])


def _foreseen_branches(graph: Graph) -> Iterator[tuple[str, int]]:
    """The name and the condition of each If whose way is known when a call starts."""
    for node in graph:
        if isinstance(node.layer, If):
            source = node.inputs[0].node.layer
            if isinstance(source, Constant):
                yield node.name, int(source.data.item())
            elif isinstance(source, SizeTensor) and not any(
                x.late for x in symbols_of(*source.sizes)
            ):
                yield node.name, source.sizes[0]
