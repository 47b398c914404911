"""The interface between the scheduler and a backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

from graphir.backends.handles import HOST_MEMORY, TensorHandle, TensorHandleFactory
from graphir.backends.inspection import Inspection

if TYPE_CHECKING:
    from graphir.graph import Node, Value
    from graphir.layers import Layer
    from graphir.rewriting.rules import Rule

Workload: TypeAlias = Callable[[], None]
"""Computes its outputs from its inputs. One thread calls it at a time."""
Precision: TypeAlias = Literal["float32", "float16", "bfloat16", "dynamic_int8"]


@attrs.frozen(kw_only=True)
class Options:
    """What the user asked of `compile`. All the shapes of one model get the same object."""

    threads: int = 1
    exact: bool = False
    precision: Precision = "float32"
    """As given to `compile`: what the factors of float32 products may be rounded to."""
    dynamic: bool = False
    """Whether other shapes may follow, which should find their code compiled."""
    inspect: bool = False
    """Set by the tools: a step of many layers should come with an Inspection."""
    shared: dict[str, Any] = attrs.field(factory=dict, repr=False, eq=False)
    """A place, under its name, for what a backend keeps between the shapes of one model."""


@attrs.define(unsafe_hash=True)
class Handles:
    """The tensors of one workload. Look them up on each run: they can be replaced in between."""

    inputs: list[TensorHandle]
    outputs: list[TensorHandle]
    scratch: TensorHandle | None
    """The bytes that the step asked for. They do not last from one run to the next."""
    sizes: Mapping[str, int] = attrs.field(factory=dict, kw_only=True)
    """The value that each open size has in this run, by its name."""


@attrs.define(unsafe_hash=True)
class QueueDescriptor(Handles):
    """One layer, with the handles of its inputs and outputs."""

    node: Node[Any]

    @property
    def layer(self) -> Any:
        return self.node.layer


@attrs.frozen
class Partition:
    """Nodes of one backend that can run back to back, in this order."""

    nodes: tuple[Node[Layer], ...]

    @property
    def inputs(self) -> list[Value]:
        """What the nodes read from outside, constants aside."""
        inside = set(self.nodes)
        values = dict.fromkeys(value for node in self.nodes for value in node.inputs)
        return [value for value in values if value.node not in inside and value.constant is None]

    @property
    def outputs(self) -> list[Value]:
        """What the nodes make that is read outside."""
        inside = set(self.nodes)
        values = (value for node in self.nodes for value in node.outputs)
        return [value for value in values if not inside.issuperset(value.users)]


@attrs.frozen(kw_only=True)
class Step:
    """Compiled work, which many calls share: `create` binds it to the memory of one."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    create: Callable[[Handles], Workload]
    scratch_bytes: int = 0
    inspection: Inspection | None = None


class HandBack(Exception):  # noqa: N818 (a request, not a fault)
    """Raised by `Backend.compile` to pass some of its nodes, each with a reason, to the next
    backend. It is then given new partitions without them.
    """

    def __init__(self, reasons: Mapping[Node[Layer], str]) -> None:
        super().__init__(reasons)
        self.reasons = dict(reasons)


class Backend(ABC):
    """Runs layers. Write `name`, `why_not` and `create_workload`; the rest has defaults."""

    name: str
    half_precision: bool = False
    """Whether `precision="float16"` should bring it float32 layers in float16."""
    takes_symbols: bool = False
    """Whether it takes nodes with open sizes. If not, it gets a static graph for each shape.
    A subclass must say so again."""

    @abstractmethod
    def why_not(self, node: Node[Layer]) -> str | None:
        """None if this backend runs the node; else what it found, and what would do."""

    def create_workload(self, queue: QueueDescriptor) -> Workload:
        """The workload of one layer that `why_not` accepted."""
        raise NotImplementedError(f"backend {self.name!r} must define create_workload")

    def handle_factories(self) -> Sequence[TensorHandleFactory]:
        """The memories that its workloads can use, best first."""
        return (HOST_MEMORY,)

    def fusion_rules(self) -> Sequence[Rule]:
        """Rules that run on this backend's nodes after assignment. What they add stays here."""
        return ()

    def compile(self, partition: Partition, options: Options) -> Sequence[Step]:
        """The steps that compute a partition: by default, one for each layer.

        Only the values that steps list get memory, so one step for the whole partition keeps
        its inner tensors to itself. Raise HandBack for nodes that turn out not to fit.
        """
        return [
            Step(inputs=node.inputs, outputs=node.outputs, create=partial(self._bind, node))
            for node in partition.nodes
        ]

    def details(self) -> Sequence[str]:
        """Lines for `graphir backends`, such as one for each device."""
        return ()

    def _bind(self, node: Node[Layer], handles: Handles) -> Workload:
        # Code for static shapes seldom thinks of a call in which an open size is 0.
        if all(y.info.size == 0 for y in node.outputs) and not self.takes_symbols:
            return lambda: None
        queue = QueueDescriptor(handles.inputs, handles.outputs, None, node, sizes=handles.sizes)
        return self.create_workload(queue)

    def __repr__(self) -> str:
        return f"<backend {self.name!r}>"
