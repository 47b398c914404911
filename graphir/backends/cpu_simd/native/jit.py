"""Turns descriptions into machine code: once for each process, and once for each disk cache."""

import contextlib
import ctypes
import hashlib
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import attrs
import llvmlite.binding as llvm

from graphir.backends.cpu_simd.native.emitter import Emitter
from graphir.backends.cpu_simd.target import Target
from graphir.backends.disk_cache import DiskCache
from graphir.errors import UnavailableError
from graphir.host.progress import counted

_ENTRY = "entry"
_FEWEST_FOR_THREADS = 3
# llvmlite has no JITLink on Windows. The older linker reads ELF best, whatever the system, and
# may put an object's constants any distance from its code, so addresses there are 64 bits long.
_LOADED_ON_WINDOWS = "-pc-windows-gnu-elf"


class Routine(Protocol):
    """A hashable description of a function, whose repr says all that its code depends on."""

    def write(self, target: Target) -> Emitter: ...


class MachineCode:
    """A loaded function. It is unloaded when the last reference to this goes."""

    def __init__(self, object_code: bytes) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).export_symbol(_ENTRY)
        if sys.platform == "win32":
            # Windows grows a stack page by page, so a large frame calls this to touch each.
            probe = ctypes.cast(ctypes.windll.ntdll["__chkstk"], ctypes.c_void_p)
            builder.import_symbol("___chkstk_ms", probe.value)
        try:
            # No library is offered to link against, so a stray helper call fails here, cleanly.
            self._library = builder.link(_linker(), f"graphir{next(_library_numbers)}")
        except RuntimeError as error:
            raise UnavailableError(f"machine code cannot be loaded here: {error}") from None
        self.address: int = self._library[_ENTRY]
        self._object_code = object_code

    def __reduce__(self) -> tuple[Any, ...]:
        return _linked, (self._object_code,)


_loaded: weakref.WeakValueDictionary[tuple[Routine, Target] | bytes, MachineCode]
_loaded = weakref.WeakValueDictionary()
_kept_loaded: deque[MachineCode] = deque(maxlen=1024)
_library_numbers = itertools.count()
llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=llvm_lock.acquire,
        after_in_parent=llvm_lock.release,
        after_in_child=llvm_lock.release,
    )


def machine_code(routine: Routine, target: Target) -> MachineCode:
    return machine_codes([routine], target)[0]


def machine_codes(
    routines: Collection[Routine], target: Target, threads: int = 1
) -> list[MachineCode]:
    with llvm_lock:
        found = {each: code for each in routines if (code := _loaded.get((each, target)))}
        if len(found) < len(routines):
            missing = [each for each in routines if each not in found]
            for routine, object_code in _object_codes(missing, target, threads).items():
                found[routine] = _loaded[routine, target] = MachineCode(object_code)
                _kept_loaded.append(found[routine])
        return [found[each] for each in routines]


def _object_codes(routines: list[Routine], target: Target, threads: int) -> dict[Routine, bytes]:
    disk, here = DiskCache("cpu_simd"), _for_loading(target)
    keys = {
        x: hashlib.sha256(repr((x, target, _generator())).encode()).hexdigest() for x in routines
    }
    codes = {each: code for each, key in keys.items() if (code := disk.read(key))}
    new = [each for each in routines if each not in codes]
    if threads > 1 and len(new) >= _FEWEST_FOR_THREADS:
        from graphir.backends.cpu_simd.native.threaded import emitted

        modules = (optimised_module(each, here) for each in counted(new, "kernel"))
        # With no thread to be had, the loop below does it all. It meets any other error again.
        with contextlib.suppress(RuntimeError):
            made = emitted(modules, partial(_new_machine, here), threads)
            codes |= zip(new, made, strict=True)
    for routine in counted(new, "kernel"):
        if routine not in codes:
            codes[routine] = target_machine(here).emit_object(optimised_module(routine, here))
        disk.write(keys[routine], codes[routine])
    return codes


def _linked(object_code: bytes) -> MachineCode:
    with llvm_lock:
        if (loaded := _loaded.get(object_code)) is None:
            loaded = _loaded[object_code] = MachineCode(object_code)
        return loaded


def check_loading(target: Target) -> None:
    """Raises UnavailableError on a system that lets no program run code of its own making."""
    if sys.platform == "win32" and target.architecture != "x86_64":
        raise UnavailableError("on Windows it needs a Python for x86-64")
    machine_code(_Nothing(), target)


@attrs.frozen
class _Nothing:
    def write(self, target: Target) -> Emitter:
        return Emitter(target, [])


def optimised_module(routine: Routine, target: Target) -> Any:
    return optimised(routine.write(target).module(_ENTRY), target, llvm.create_context())


def optimised(text: str, target: Target, context: Any) -> Any:
    """The schedules are written out already, so LLVM only has to tidy up."""
    module = llvm.parse_assembly(text, context)
    module.data_layout = str(target_machine(target).target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    passes.run(module, llvm.create_pass_builder(target_machine(target), options))
    return module


@cache
def target_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return _new_machine(target)


def _new_machine(target: Target) -> Any:
    is_scattered = target.triple.endswith(_LOADED_ON_WINDOWS)
    reloc, reach = ("static", "large") if is_scattered else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc=reloc, codemodel=reach
    )


def _for_loading(target: Target) -> Target:
    """Exported objects keep the target's own triple, and with it their system's format."""
    if sys.platform == "win32":
        return attrs.evolve(target, triple=target.architecture + _LOADED_ON_WINDOWS)
    return target


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps an object's code and constants together, so short relocations always reach.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)


@cache
def _generator() -> str:
    """Changes whenever the code that a description stands for may have."""
    digest = hashlib.sha256(repr(llvm.llvm_version_info).encode())
    for package in (Path(__file__).parents[1], Path(__file__).parents[3] / "kernel"):
        for source in sorted(package.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
