"""Builds the kernels of some launches as one program, or takes that from the disk cache."""

import contextlib
import hashlib
import re
import warnings
from collections.abc import Sequence
from importlib import import_module, resources

import pyopencl as cl

from graphir.backends.cl.launch import Launch
from graphir.backends.disk_cache import DiskCache
from graphir.errors import BackendError

try:
    import_module("pyopencl.invoker")
except OSError:
    # pyopencl has a cache of its own, and makes no kernel if it cannot write to that.
    cl._PYOPENCL_NO_CACHE = True

_PRELUDE = resources.files("graphir.backends.cl").joinpath("prelude.cl").read_text()


HOPPER_ONLY = "// sm_90a: "
"""NVIDIA's OpenCL compiler refuses instructions that are for one chip alone. But its binaries are
PTX text, so they pass through it as comments that start like this, and are then brought to life."""


def program_source(
    launches: Sequence[Launch], buffers: Sequence[Sequence[int]] = ()
) -> tuple[str, list[str]]:
    """A program with each distinct kernel once, and the symbol of each launch's kernel.

    `buffers` are what `Launch.source` takes, for each.
    """
    definitions = dict.fromkeys(helper for launch in launches for helper in launch.helpers)
    known: dict[str, str] = {}
    symbols = []
    for launch, own in zip(launches, buffers, strict=True):
        if (text := launch.source("", own)) not in known:
            # Oclgrind confuses two kernels if the name of one starts with that of the other.
            known[text] = f"{launch.name}_{len(known):04}"
            definitions[launch.source(known[text], own)] = None
        symbols.append(known[text])
    return "\n\n".join([_PRELUDE, *definitions]), symbols


def build(queue: cl.CommandQueue, identity: str, options: Sequence[str], source: str) -> cl.Program:
    key = hashlib.sha256("\0".join([identity, *options, source]).encode()).hexdigest()
    cache = DiskCache("cl")
    if binary := cache.read(key):
        with contextlib.suppress(cl.Error):
            return _built(cl.Program(queue.context, [queue.device], [binary]), queue, options)
    try:
        program = _built(cl.Program(queue.context, source), queue, options)
        binary = program.binaries[program.devices.index(queue.device)]
        if HOPPER_ONLY in source:
            binary = _for_hopper(binary)
            program = _built(cl.Program(queue.context, [queue.device], [binary]), queue, options)
    except cl.Error as error:
        raise BackendError(f"cannot build an OpenCL program: {error}") from None
    cache.write(key, binary)
    return program


def _for_hopper(ptx: bytes) -> bytes:
    head, *kernels = ptx.replace(HOPPER_ONLY.encode(), b"").split(b".entry")
    # This directive belongs ahead of its kernel's body.
    moved = (
        re.sub(rb"(?s)(\n\{.*?)(\.minnctapersm \d+)", rb"\n\2\1", x, count=1)
        if b".minnctapersm" in x
        else x
        for x in kernels
    )
    return b".entry".join([re.sub(rb"\.target sm_90\b", b".target sm_90a", head), *moved])


def _built(program: cl.Program, queue: cl.CommandQueue, options: Sequence[str]) -> cl.Program:
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        # False turns pyopencl's own cache off.
        program.build(list(options), [queue.device], cache_dir=False)  # type: ignore[arg-type]
    return program
