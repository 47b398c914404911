"""Runs formulas, nests and single layers as machine code, with their buffers fenced."""

import numpy as np

import graphir as gi
from graphir.backends import cpu_simd
from graphir.backends.base import Handles
from graphir.backends.cpu_simd.planning.nests import nest_task
from graphir.backends.cpu_simd.target import host_instruction_sets, host_target
from graphir.backends.handles import HOST_MEMORY
from graphir.kernel.formula import operand
from graphir.kernel.nest import compute
from graphir.kernel.views import View
from graphir.testing.comparing import check_results
from tests.backends.cpu_simd.fences import FencedExecutable, FencedTable, fences

BEST, *_LOWER = host_instruction_sets()
TARGETS = [BEST, *(name for name in _LOWER if name in ("avx512", "avx2", "sse2", "neon"))]


def run_nests(nests, output, target=None, threads=1):
    """The dense `output`, after nests that read only constants."""
    target = host_target(target)
    tasks = [nest_task(nest, target.lanes, threads) for nest in nests]
    result = HOST_MEMORY.allocate(gi.TensorInfo(output.shape, output.dtype))
    executable = FencedExecutable(FencedTable(tasks, [output.buffer], []), target, threads)
    executable.bind(Handles([], [result], None))()
    return result.array


def evaluate(function, *arrays, target=None):
    """`function` of expressions, at each element of the arrays."""
    views = [View.of(np.ascontiguousarray(array)) for array in arrays]
    expr = function(*(operand(at, view.dtype) for at, view in enumerate(views)))
    output = View.new(np.broadcast_shapes(*(view.shape for view in views)), expr.dtype)
    return run_nests([compute(output, expr, *views)], output, target)


def one_layer(layer, *tensors):
    """A graph and its inputs. A tensor is an array, or an array and its quantization."""
    b, feed, values = gi.GraphBuilder(), {}, []
    for at, tensor in enumerate(tensors):
        data, quantization = tensor if isinstance(tensor, tuple) else (tensor, None)
        feed[f"x{at}"] = data
        values.append(b.input(f"x{at}", data.shape, data.dtype, quantization))
    results = b.layer(layer, *values)
    for at, result in enumerate(results if isinstance(results, tuple) else [results]):
        b.output(f"y{at}", result)
    return b.build(), feed


def run_fenced(graph, feed, target=None, threads=2, **options):
    """On cpu_simd alone."""
    with fences():
        backends = [cpu_simd.CpuSimdBackend(target)]
        return gi.compile(graph, backends, passes=[], threads=threads, **options).run(feed)


def assert_agrees(graph, feed, target=None):
    """Quantized results are within a step of ref's, and with `exact` they are ref's."""
    quantized = any(value.info.quantization for value in graph.outputs.values())
    for exact in (False, True)[: 1 + quantized]:
        check_results(graph, feed, run_fenced(graph, feed, target, exact=exact), exact=exact)


def any_values(rng, dtype, shape):
    """From all over the type's range, with its ends among them."""
    if np.dtype(dtype) == bool:
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    ends = rng.choice(np.array([limits.min, limits.max], dtype), shape)
    return np.where(rng.random(shape) < 0.1, ends, values)
