"""What the code generators know about a CPU."""

import os
from functools import cache
from typing import NamedTuple

import attrs
import llvmlite.binding as llvm

from graphir import host
from graphir.errors import BackendError

_USUAL_CACHE_BYTES = 512 * 1024


class Costs(NamedTuple):
    """What the cost models take a CPU's parts to cost: cycles, and bytes in a cycle."""

    call: int = 150
    barrier: int = 2000
    """To have threads wait for each other, and then read each other's results."""
    amx_product: int = 24
    amx_square: int = 200
    """To start its sums, and to store them."""
    amx_call: int = 300
    own_cache_rate: float = 32
    shared_cache_rate: float = 20
    cached_weights_rate: float = 14
    """For weights that come from the shared cache while other data passes too."""
    other_core_rate: float = 6
    memory_rate: float = 4.5


COSTS = Costs()
"""One set serves every CPU that has been measured."""


class Streaming(NamedTuple):
    """How to ask for every line of a stream from memory. That gains a third or more."""

    lead: int = 8192
    """Bytes."""
    near: bool = False
    """Whether to bring them into the first-level cache."""


@attrs.frozen(kw_only=True, cache_hash=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: str
    lanes: int
    """float32 elements in a vector register."""
    registers: int
    masked_loads: bool = False
    masked_stores: bool = False
    """Whether they are fast; AVX2 has them, but some cores take 20 cycles for one."""
    cache_bytes: int = attrs.field(default=_USUAL_CACHE_BYTES, eq=False, repr=False)
    """The largest cache that a core has to itself. It shapes plans, but not machine code."""
    streaming: Streaming | None = None
    """None for a core whose own prefetcher does better alone, as Zen 4's does."""

    @property
    def architecture(self) -> str:
        return self.triple.split("-")[0].replace("arm64", "aarch64")

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a multiply-add can take one lane of a register as its factor."""
        return self.architecture == "aarch64" and self.name != "portable"

    def has(self, feature: str) -> bool:
        """Whether code may use an extension, by LLVM's name for it."""
        return f"+{feature}" in self.features.split(",")


class MultiplyCost(NamedTuple):
    """What adding one vector of products to its sums takes. The defaults are an FMA's."""

    cycles: float = 0.5
    latency: int = 4
    width: int = 1
    """Registers for each operand."""
    spare: int = 0
    """Registers for the results on the way."""
    holds_weights: bool = True
    """Whether a tile keeps a row of weights in registers, or each product reads its own."""


_STREAMING = {"znver5": Streaming(near=True)}
_AVX2 = ("avx", "avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512dq", "avx512bw")
_AVX512_BF16 = (*_AVX512, "avx512vnni", "avx512vbmi", "avx512bf16")
# Best first: (architecture, required features, lanes, registers).
_INSTRUCTION_SETS = {
    "amx": ("x86_64", (*_AVX512_BF16, "amx-tile", "amx-int8", "amx-bf16"), 16, 32),
    "avx512bf16": ("x86_64", _AVX512_BF16, 16, 32),
    "avx512vbmi": ("x86_64", (*_AVX512, "avx512vnni", "avx512vbmi"), 16, 32),
    "avx512vnni": ("x86_64", (*_AVX512, "avx512vnni"), 16, 32),
    "avx512": ("x86_64", _AVX512, 16, 32),
    "avxvnni": ("x86_64", (*_AVX2, "avxvnni"), 8, 16),
    "avx2": ("x86_64", _AVX2, 8, 16),
    "sse2": ("x86_64", ("sse2",), 4, 16),
    "neon_bf16": ("aarch64", ("dotprod", "i8mm", "bf16"), 4, 32),
    "neon_i8mm": ("aarch64", ("dotprod", "i8mm"), 4, 32),
    "neon_dot": ("aarch64", ("dotprod",), 4, 32),
    "neon": ("aarch64", (), 4, 32),
    "portable": (None, (), 4, 16),
}


def target_named(name: str, triple: str | None = None) -> Target:
    """The target for an instruction set, whether or not this machine can run it."""
    _, features, lanes, registers = _INSTRUCTION_SETS[name]
    return Target(
        name=name,
        triple=triple or llvm.get_process_triple(),
        # One tuning for all cores of an instruction set: the schedules are written out in
        # full, so LLVM's per-core models have little left to decide.
        cpu="x86-64-v4" if "avx512f" in features else "x86-64-v3" if "avx2" in features else "",
        features=",".join(f"+{feature}" for feature in features),
        lanes=lanes,
        registers=registers,
        masked_loads="avx" in features,
        masked_stores="avx512f" in features,
        cache_bytes=_private_cache_bytes(),
        streaming=Streaming() if name == "amx" else _STREAMING.get(llvm.get_host_cpu_name()),
    )


@cache
def host_instruction_sets() -> list[str]:
    """Those that this machine can run, best first."""
    architecture = target_named("portable").architecture
    present = llvm.get_host_cpu_features() if architecture == "x86_64" else {}
    present |= host.processor().arm_features
    present["amx-tile"] = present.get("amx-tile", False) and host.processor().allows_amx
    return [
        name
        for name, (family, features, _, _) in _INSTRUCTION_SETS.items()
        if family in (None, architecture) and all(present.get(each) for each in features)
    ]


def host_target(name: str | None = None) -> Target:
    """The best target here, or the lower one that `name` or GRAPHIR_CPU_TARGET asks for."""
    usable = host_instruction_sets()
    name = (name or os.environ.get("GRAPHIR_CPU_TARGET") or usable[0]).lower()
    if name not in usable:
        raise BackendError(
            f"this CPU cannot run the target {name!r}; set GRAPHIR_CPU_TARGET to one of "
            f"{', '.join(usable)}, or leave it unset"
        )
    return target_named(name)


def machine_key() -> str:
    """All that plans and machine code depend on, beside the model and its options."""
    target = host_target()
    return repr((target, target.cache_bytes, host.processor(), llvm.llvm_version_info))


def export_target(name: str) -> Target:
    """Any instruction set. For another architecture than this machine's, the system is Linux."""
    name = {"x86_64": "sse2", "x86-64": "sse2", "aarch64": "neon", "arm64": "neon"}.get(name, name)
    if name == "amx":
        # A program must ask the system for those registers, and an object calls nothing.
        name = "avx512bf16"
    if name not in _INSTRUCTION_SETS:
        raise BackendError(
            f"there is no target {name!r}; use one of {', '.join(_INSTRUCTION_SETS)}"
        )
    family = _INSTRUCTION_SETS[name][0]
    if family in (None, target_named(name).architecture):
        return target_named(name)
    foreign = target_named(name, f"{family}-unknown-linux-gnu")
    return attrs.evolve(foreign, cache_bytes=_USUAL_CACHE_BYTES, streaming=None)


def _private_cache_bytes() -> int:
    return min(max(host.processor().cache_bytes or _USUAL_CACHE_BYTES, 256 * 1024), 2048 * 1024)
