"""Measures the most arithmetic and memory traffic that this CPU can do."""

import ctypes
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

# Enough independent sums to hide an FMA's latency, and few enough for 16 registers.
SUMS = 12
STEPS = 2_000_000
COPIED_BYTES = 128 << 20


@cache
def fma_peak() -> float:
    """Operations a second, in the widest vectors of one core. An FMA counts as two."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features.flatten(), jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(_loop(lanes))), machine)
    engine.finalize_object()
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("loop"))
    zeros = (ctypes.c_float * (lanes * (SUMS + 1)))()
    seconds = min(timeit.repeat(lambda: loop(zeros), number=1, repeat=30))
    return 2 * lanes * SUMS * STEPS / seconds


@cache
def copy_peak(threads: int) -> float:
    """Bytes a second, read plus written, in a copy that is too large for the caches."""
    source, target = np.ones((2, threads, COPIED_BYTES // threads), np.uint8)
    with ThreadPoolExecutor(threads) as pool:
        times = timeit.repeat(lambda: list(pool.map(np.copyto, target, source)), number=1, repeat=3)
    return 2 * source.size / min(times)


def _loop(lanes: int) -> ir.Module:
    """`loop(vectors)` adds the square of the last vector to each other one, STEPS times."""
    vector, integer = ir.VectorType(ir.FloatType(), lanes), ir.IntType(64)
    module = ir.Module()
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [vector.as_pointer()]), "loop")
    entry, body, end = (function.append_basic_block() for _ in range(3))

    code = ir.IRBuilder(entry)
    places = [code.gep(function.args[0], [integer(index)]) for index in range(SUMS + 1)]
    *starts, factor = (code.load(place, align=4) for place in places)
    code.branch(body)

    code.position_at_end(body)
    step, sums = code.phi(integer), [code.phi(vector) for _ in starts]
    next_step = code.add(step, integer(1))
    totals = [code.call(fma, [factor, factor, total]) for total in sums]
    for phi, first, later in zip(
        [step, *sums], [integer(0), *starts], [next_step, *totals], strict=True
    ):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, body)
    code.cbranch(code.icmp_signed("<", next_step, integer(STEPS)), body, end)

    code.position_at_end(end)
    for total, place in zip(totals, places[:SUMS], strict=True):
        code.store(total, place, align=4)
    code.ret_void()
    return module
