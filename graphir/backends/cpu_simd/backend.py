"""The `cpu_simd` backend."""

from collections.abc import Sequence

from graphir.backends.base import Backend, Options, Partition, Step
from graphir.backends.cpu_simd.executable import Executable
from graphir.backends.cpu_simd.inspection import Inspector
from graphir.backends.cpu_simd.native.calls import Task
from graphir.backends.cpu_simd.native.pool import MOST_THREADS
from graphir.backends.cpu_simd.planning.attention import is_fused_attention
from graphir.backends.cpu_simd.planning.chains import chain_tasks, link_chains
from graphir.backends.cpu_simd.planning.detection import lower_detection
from graphir.backends.cpu_simd.planning.halves import widen_halves
from graphir.backends.cpu_simd.planning.integer_layers import (
    lower_codes,
    works_on_codes,
)
from graphir.backends.cpu_simd.planning.lowering import HEAVY_LAYERS, Lowering
from graphir.backends.cpu_simd.planning.nests import nest_task
from graphir.backends.cpu_simd.planning.recurrent import lower_recurrent
from graphir.backends.cpu_simd.planning.rows import row_length
from graphir.backends.cpu_simd.planning.standalone import Standalone
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.target import host_target
from graphir.graph import Node
from graphir.kernel.describe import why_not_described
from graphir.kernel.fusion import epilogue_fusion
from graphir.kernel.nest import Nest
from graphir.kernel.recurrent import has_recurrence
from graphir.kernel.storage import Storage
from graphir.layers import DetectionPostProcess, Layer, NonMaxSuppression
from graphir.layers.products import CodeProduct
from graphir.rewrite import Rule
from graphir.tensor import DType

_FUSION = epilogue_fusion(lambda layer: isinstance(layer, (*HEAVY_LAYERS, CodeProduct)))


class CpuSimdBackend(Backend):
    """Compiles whole partitions to vector machine code.

    `target` names a lower instruction set than the CPU's best, as GRAPHIR_CPU_TARGET does.
    """

    name = "cpu_simd"

    def __init__(self, target: str | None = None) -> None:
        self._target = host_target(target)

    def why_not(self, node: Node[Layer]) -> str | None:
        layer = node.layer
        if is_fused_attention(node) or row_length(node) or has_recurrence(node):
            return None
        if works_on_codes(node) or isinstance(layer, DetectionPostProcess | NonMaxSuppression):
            return None
        if layer.kind == "l2_pool" and node.output.info.dtype is DType.FLOAT32:
            return "pools faster by a square, a mean and a root"
        return why_not_described(node)

    def fusion_rules(self) -> Sequence[Rule]:
        return (widen_halves, _FUSION)

    def compile(self, partition: Partition, options: Options) -> Sequence[Step]:
        inputs, outputs, target = partition.inputs, partition.outputs, self._target
        threads = min(options.threads, MOST_THREADS)
        storage = Storage(partition.nodes, inputs, outputs)
        store = options.shared.setdefault(self.name, WeightStore())
        lowering = Lowering(storage, target, store, exact=options.exact, dynamic=options.dynamic)
        constants = {x for node in partition.nodes for x in node.inputs if x.constant is not None}
        lowering.model_bytes = sum(value.info.nbytes for value in constants)
        inspector = Inspector(target) if options.inspect else None
        for node in partition.nodes:
            if works_on_codes(node):
                lower_codes(node, lowering, options.exact)
            elif has_recurrence(node):
                lower_recurrent(node, lowering)
            elif isinstance(node.layer, DetectionPostProcess | NonMaxSuppression):
                lowering.work += lower_detection(node, storage)
            else:
                lowering.add(node)
            if inspector:
                inspector.claim(node.name, lowering.work)
        faults = list({each.fault: 0 for each in lowering.work if isinstance(each, Nest)})
        ports = [storage.read(value).buffer for value in (*inputs, *outputs)]
        tasks: list[Task] = []
        for each in link_chains(lowering.work, set(ports)):
            first = len(tasks)
            if isinstance(each, Nest):
                fault = 1 + faults.index(each.fault)
                tasks.append(nest_task(each, target.lanes, threads, fault, options.dynamic))
            elif isinstance(each, Standalone):
                tasks += each.tasks(threads)
            else:
                tasks += chain_tasks(each, target, threads)
            if inspector:
                tasks[first:] = inspector.stamped(tasks[first:], each)
        if inspector:
            inspector.finish()
        executable = Executable(tasks, ports, faults, target, threads)
        step = Step(
            inputs=inputs,
            outputs=outputs,
            create=executable.bind,
            scratch_bytes=executable.scratch_bytes,
            inspection=inspector.inspection(executable.offsets) if inspector else None,
        )
        return [step]
