"""The DAG of layers, and its editing."""

from graphir.graph.dag import Graph
from graphir.graph.node import Node, Operand, Value

__all__ = ["Graph", "Node", "Operand", "Value"]
