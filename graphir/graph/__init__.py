"""The DAG of layers, and its editing."""

from graphir.graph.dag import Graph as Graph
from graphir.graph.node import Node as Node
from graphir.graph.node import Operand as Operand
from graphir.graph.node import Value as Value
