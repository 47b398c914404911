"""The DAG of layers, its editing, and the templates that build one for given shapes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphir.graph.dag import Graph as Graph
    from graphir.graph.node import Node as Node
    from graphir.graph.node import Operand as Operand
    from graphir.graph.node import Value as Value
else:
    _HOMES = {"Graph": "dag", "Node": "node", "Operand": "node", "Value": "node"}

    def __getattr__(name: str) -> Any:
        """A model from the cache needs a template, but no networkx."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
