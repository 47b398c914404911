"""Gives a loaded graph back the open sizes that `load` guessed."""

from graphir.errors import GraphError, InputError, warn_caller
from graphir.graph import Graph
from graphir.graph.template import ValuesNeeded
from graphir.graph.unsettled import OpenGraph, hints_of


def reopened(graph: Graph) -> Graph:
    """The graph that `compile` would take this one for, with a symbol for each open size.

    It may be `graph` itself. Where the sizes cannot stay open, it warns and leaves the guesses.
    """
    if (template := graph.template) is None or all(x.is_static for x in template.inputs.values()):
        return graph
    try:
        if not template.takes_symbols:
            raise GraphError("the reader of its format takes no open sizes")
        ranks = {name: info.rank for name, info in template.inputs.items()}
        result = template.specialise(template.open_shapes(ranks), {})
    except (GraphError, ValuesNeeded) as error:
        reason = (
            f"the values of {error} decide the layers" if isinstance(error, ValuesNeeded) else error
        )
        if isinstance(graph, OpenGraph):
            raise InputError(f"{reason}; settle the sizes with load(path, shapes=...)") from None
        shapes = {name: x.shape for name, x in graph.inputs.items()}
        warn_caller(f"the inputs' shapes are fixed as {shapes}, since {reason}", UserWarning)
        return graph
    result.metadata, hints = dict(graph.metadata), hints_of(graph)
    for node in result:
        node.hint = hints.get(node.name)
    return result
