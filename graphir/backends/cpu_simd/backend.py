"""The `cpu_simd` backend."""

from collections.abc import Sequence
from functools import partial

from graphir.backends.base import Backend, Options, Partition, Step
from graphir.backends.cpu_simd.executable import Executable
from graphir.backends.cpu_simd.inspection import Inspector
from graphir.backends.cpu_simd.native.jit import check_loading
from graphir.backends.cpu_simd.native.pool import MOST_THREADS
from graphir.backends.cpu_simd.planning.attention import is_fused_attention
from graphir.backends.cpu_simd.planning.halves import widen_halves
from graphir.backends.cpu_simd.planning.integers.layers import works_on_codes
from graphir.backends.cpu_simd.planning.lowering import HEAVY_LAYERS
from graphir.backends.cpu_simd.planning.narrow.panel_products import takes_blocks
from graphir.backends.cpu_simd.planning.partition import plan_partition
from graphir.backends.cpu_simd.planning.rows import row_length
from graphir.backends.cpu_simd.target import export_target, host_instruction_sets, host_target
from graphir.backends.exporting import Exporter
from graphir.backends.last_work import do_last
from graphir.graph import Node
from graphir.kernel.describe import why_not_described
from graphir.kernel.fusion import epilogue_fusion, fuse_into_reduction
from graphir.kernel.recurrent import has_recurrence
from graphir.layers import DetectionPostProcess, Layer, NonMaxSuppression
from graphir.layers.block_weights import BlockProduct
from graphir.layers.caching import Reuse
from graphir.layers.products import CodeProduct
from graphir.rewriting.rules import Rule
from graphir.tensor import DType

_WITH_EPILOGUES = (*HEAVY_LAYERS, CodeProduct, BlockProduct)
_FUSION = epilogue_fusion(lambda layer: isinstance(layer, _WITH_EPILOGUES))


class CpuSimdBackend(Backend):
    """Compiles whole partitions to vector machine code.

    `target` names a lower instruction set than the CPU's best, as GRAPHIR_CPU_TARGET does.
    """

    name = "cpu_simd"
    takes_symbols = True

    def __init__(self, target: str | None = None) -> None:
        self._target = host_target(target)
        check_loading(self._target)

    def details(self) -> Sequence[str]:
        others = (name for name in host_instruction_sets() if name != self._target.name)
        return [f"target {self._target.name}; this CPU can also run {', '.join(others)}"]

    def why_not(self, node: Node[Layer]) -> str | None:
        layer = node.layer
        if is_fused_attention(node) or row_length(node) or has_recurrence(node):
            return None
        if works_on_codes(node) or isinstance(layer, DetectionPostProcess | NonMaxSuppression):
            return None
        if takes_blocks(node) or isinstance(layer, Reuse):
            return None
        if layer.kind == "l2_pool" and node.output.info.dtype is DType.FLOAT32:
            return "pools faster by a square, a mean and a root"
        return why_not_described(node)

    def fusion_rules(self) -> Sequence[Rule]:
        return (widen_halves, _FUSION, fuse_into_reduction)

    def compile(self, partition: Partition, options: Options) -> Sequence[Step]:
        inspector = Inspector(self._target) if options.inspect else None
        table = plan_partition(partition, self._target, options, inspector)
        threads = min(options.threads, MOST_THREADS)
        later = partial(do_last, options)
        executable = Executable(table, self._target, threads, not options.inspect, later)
        step = Step(
            inputs=partition.inputs,
            outputs=partition.outputs,
            create=executable.bind,
            scratch_bytes=executable.scratch_bytes,
            inspection=inspector.inspection(table.offsets) if inspector else None,
        )
        return [step]

    def _exporter(self, target: str | None) -> Exporter:
        from graphir.backends.cpu_simd.object_file import ObjectFileBackend

        return ObjectFileBackend(export_target(target or self._target.name))
