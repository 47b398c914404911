"""How the tools look on while a model is compiled."""

from graphir.graph import Graph
from graphir.runtime.program import Program


class Observer:
    """Is told of one graph: the model's, a stage's or a body's. This one looks away."""

    def starting(self, graph: Graph) -> None:
        """The graph is about to be cut into parts, or to be edited into a program."""

    def of_part(self, graph: Graph) -> "Observer":
        return self

    def optimised(self, graph: Graph) -> None:
        """The passes are done."""

    def compiled(self, graph: Graph, program: Program) -> Program:
        """What it returns runs in place of the program."""
        return program
