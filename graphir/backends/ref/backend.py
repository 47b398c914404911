"""The `ref` backend."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from graphir.backends.base import Backend, Options, Partition, QueueDescriptor, Step, Workload
from graphir.errors import error_context
from graphir.graph import Node
from graphir.graph.sizing import symbols_needed, with_sizes
from graphir.graph.snapshot import alone
from graphir.layers import Layer
from graphir.reference.dispatch import StoredTensor, compute, has_kernel


class RefBackend(Backend):
    """Runs every layer in numpy: slowly, and as its definition says."""

    name = "ref"
    half_precision = True
    takes_symbols = True

    def why_not(self, node: Node[Layer]) -> str | None:
        return None if has_kernel(node.layer) else f"has no numpy kernel for {node.layer.kind}"

    def compile(self, partition: Partition, options: Options) -> Sequence[Step]:
        # A node holds its whole graph, with the weights that other backends have packed.
        return [
            Step(inputs=node.inputs, outputs=node.outputs, create=partial(self._bind, alone(node)))
            for node in partition.nodes
        ]

    def create_workload(self, queue: QueueDescriptor) -> Workload:
        is_open = bool(symbols_needed(queue.node))

        def run() -> None:
            with error_context(f"layer {queue.node.name!r}"), ExitStack() as mapped:
                inputs = [StoredTensor(mapped.enter_context(x.map()), x.info) for x in queue.inputs]
                layer = with_sizes(queue.layer, queue.sizes) if is_open else queue.layer
                results = compute(layer, inputs, [y.info for y in queue.outputs])
                for handle, result in zip(queue.outputs, results, strict=True):
                    assert result.shape == handle.info.shape, (queue.node, result.shape)
                    handle.copy_in(result)

        return run
