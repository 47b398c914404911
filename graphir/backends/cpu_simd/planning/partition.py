"""Plans a whole partition: lowers its layers, chains them, and shares them among threads."""

from graphir.backends.base import Options, Partition
from graphir.backends.cpu_simd.inspection import Inspector
from graphir.backends.cpu_simd.native.calls import Task
from graphir.backends.cpu_simd.native.denormals import keeping_denormals
from graphir.backends.cpu_simd.native.pool import MOST_THREADS
from graphir.backends.cpu_simd.planning.denormals import needs_denormals
from graphir.backends.cpu_simd.planning.detection import lower_detection
from graphir.backends.cpu_simd.planning.integers.dynamic_codes import lower_dynamic_codes
from graphir.backends.cpu_simd.planning.integers.layers import lower_codes, works_on_codes
from graphir.backends.cpu_simd.planning.lowering import Lowering
from graphir.backends.cpu_simd.planning.narrow.embeddings import NarrowWeights
from graphir.backends.cpu_simd.planning.nests import nest_task
from graphir.backends.cpu_simd.planning.recurrent import lower_recurrent
from graphir.backends.cpu_simd.planning.reuse import lower_reuse
from graphir.backends.cpu_simd.planning.scheduling.chains import chain_tasks, link_chains
from graphir.backends.cpu_simd.planning.scheduling.open_chains import open_chain_tasks
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.backends.cpu_simd.planning.selection import lower_top_k
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.table import CallTable
from graphir.backends.cpu_simd.target import Target
from graphir.errors import size_needed_by
from graphir.host.progress import counted
from graphir.kernel.nest import Nest
from graphir.kernel.recurrent import has_recurrence
from graphir.kernel.storage import Storage
from graphir.layers import DetectionPostProcess, DynamicQuantize, NonMaxSuppression, TopK
from graphir.layers.caching import Reuse


def plan_partition(
    partition: Partition, target: Target, options: Options, inspector: Inspector | None = None
) -> CallTable:
    inputs, outputs = partition.inputs, partition.outputs
    threads = min(options.threads, MOST_THREADS)
    storage = Storage(partition.nodes, inputs, outputs)
    store = options.shared.setdefault("cpu_simd", WeightStore())
    lowering = Lowering(storage, target, store, options.exact, options.dynamic, options.precision)
    constants = {x for node in partition.nodes for x in node.inputs if x.constant is not None}
    lowering.model_bytes = sum(value.info.nbytes for value in constants)
    narrow = NarrowWeights(partition.nodes, lowering)
    for node in counted(partition.nodes, "layer"):
        with size_needed_by(node.name):
            if works_on_codes(node):
                lower_codes(node, lowering, options.exact)
            elif has_recurrence(node):
                lower_recurrent(node, lowering)
            elif isinstance(node.layer, DetectionPostProcess | NonMaxSuppression):
                lowering.work += lower_detection(node, storage)
            elif isinstance(node.layer, DynamicQuantize):
                lowering.work += lower_dynamic_codes(node, storage)
            elif isinstance(node.layer, TopK):
                lowering.work += lower_top_k(node, storage)
            elif isinstance(node.layer, Reuse):
                lowering.work += lower_reuse(node, storage)
            elif not narrow.lower(node):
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
            is_open = any(operation.is_open for operation in each)
            tasks += (open_chain_tasks if is_open else chain_tasks)(each, target, threads)
        if inspector:
            tasks[first:] = inspector.stamped(tasks[first:], each)
    if inspector:
        inspector.finish()
    if options.exact or needs_denormals(partition.nodes):
        tasks = list(map(keeping_denormals, tasks))
    return CallTable(tasks, ports, faults)
