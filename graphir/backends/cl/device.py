"""Finds the OpenCL devices, and opens one."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import pyopencl as cl

from graphir.backends.cl.memory import DeviceMemory, device_errors
from graphir.backends.cl.program import build, program_source
from graphir.errors import BackendError, UnavailableError

DEVICE_VARIABLE = "GRAPHIR_CL_DEVICE"
Choice: TypeAlias = int | str | cl.Device | cl.CommandQueue | None

_KINDS = {
    "gpu": cl.device_type.GPU,
    "accelerator": cl.device_type.ACCELERATOR,
    "cpu": cl.device_type.CPU,
}
# Compilers define macros for extensions that their devices lack, so the prelude asks these.
_MACROS = {
    "cl_arm_integer_dot_product_accumulate_int8": "HAS_ARM_DOT_ACCUMULATE",
    "cl_arm_integer_dot_product_int8": "HAS_ARM_DOT",
    "cl_khr_integer_dot_product": "HAS_KHR_DOT",
}
_opening = threading.Lock()
_opened: dict[cl.Device | cl.CommandQueue, Device | str] = {}


class Device:
    """A device, with the one in-order queue that all its work goes through."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.context, self.cl = queue, queue.context, queue.device
        self.memory = DeviceMemory(queue)
        found = queue.device
        self.name = found.name.strip()
        self.identity = " | ".join(
            (found.platform.name, self.name, found.version, found.driver_version)
        )
        """Changes whenever a built program or a tuned tile may no longer suit."""
        self.is_gpu = bool(found.type & cl.device_type.GPU)
        self.compute_units = found.max_compute_units
        self.local_bytes = found.local_mem_size
        self.largest_group = min(found.max_work_group_size, found.max_work_item_sizes[0])
        self.extensions = frozenset(found.extensions.split())
        self.nvidia_capability = (0, 0)
        """Such as (9, 0). Inline PTX builds only where this is not zero."""
        if "cl_nv_device_attribute_query" in self.extensions:
            self.nvidia_capability = (
                found.compute_capability_major_nv,
                found.compute_capability_minor_nv,
            )
        self.has_ptx = self.nvidia_capability >= (8, 0)
        """Whether kernels may use what `ptx` emits."""
        self.build_options = ["-cl-std=CL1.2", "-w"]
        if any(self.nvidia_capability):
            self.build_options.append("-DHAS_PTX")
        if self.nvidia_capability >= (6, 1):
            self.build_options.append("-DHAS_DP4A")
        self.build_options += [f"-D{name}" for x, name in _MACROS.items() if x in self.extensions]
        if found.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self.build_options += ["-cl-fp32-correctly-rounded-divide-sqrt", "-DDRIVER_ROUNDS"]
        self.has_float64 = "cl_khr_fp64" in self.extensions
        self.shares_buffers = any(self.nvidia_capability)
        """NVIDIA's driver enqueues faster the fewer buffers a kernel has. Elsewhere each tensor is
        an argument, and each constant a buffer, which lets Oclgrind see a read past its end."""

    @cached_property
    def with_smaller_groups(self) -> Device:
        """For kernels that need too many registers to run in groups as large as the device's."""
        smaller = copy.copy(self)
        smaller.largest_group = min(self.largest_group, 256) // 2
        return smaller

    def build(self, source: str) -> cl.Program:
        with device_errors("building a program"):
            return build(self.queue, self.identity, self.build_options, source)


def installed_devices() -> list[cl.Device]:
    """Every device of every driver, GPUs first."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    found: list[cl.Device] = []
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error:
            continue
    # A driver that is registered twice lists its devices twice.
    found = [*dict.fromkeys(found)]
    return sorted(found, key=lambda device: [*_KINDS, "other"].index(kind_of(device)))


def kind_of(device: cl.Device) -> str:
    return next((name for name, bit in _KINDS.items() if device.type & bit), "other")


def open_device(choice: Choice = None) -> Device:
    """The first usable device that fits the choice. It is opened once for the process."""
    reasons = []
    for candidate in _candidates(choice):
        if isinstance(opened := _open(candidate), Device):
            return opened
        device = candidate.device if isinstance(candidate, cl.CommandQueue) else candidate
        reasons.append(f"{device.name.strip()} {opened}")
    raise UnavailableError(f"no OpenCL device is usable: {'; '.join(reasons)}")


def list_devices(chosen: Device) -> list[str]:
    """A line for each device: its number, what it is, and why it is unusable if it is."""
    lines = []
    for number, device in enumerate(installed_devices()):
        opened = chosen if device == chosen.cl else _open(device)
        state = "chosen" if opened is chosen else "usable"
        lines.append(
            f"{number}: {device.name.strip()} ({kind_of(device)}, {device.platform.name}, "
            f"{device.global_mem_size / 2**30:.1f} GiB): "
            + (state if isinstance(opened, Device) else f"unusable, since it {opened}")
        )
    return lines


def _candidates(choice: Choice) -> Sequence[cl.Device | cl.CommandQueue]:
    if isinstance(choice, cl.Device | cl.CommandQueue):
        return [choice]
    if not (devices := installed_devices()):
        raise UnavailableError(
            "no OpenCL driver is installed; get your GPU's, or Debian's pocl-opencl-icd"
        )
    wanted = str(os.environ.get(DEVICE_VARIABLE, "") if choice is None else choice).lower()
    if wanted.isdecimal():
        fitting = devices[int(wanted) :][:1]
    elif wanted in _KINDS:
        fitting = [each for each in devices if kind_of(each) == wanted]
    else:
        fitting = [d for d in devices if wanted in f"{d.platform.name} {d.name}".lower()]
    if not fitting:
        known = ", ".join(f"{at}: {each.name.strip()}" for at, each in enumerate(devices))
        source = DEVICE_VARIABLE if choice is None else "device"
        raise BackendError(f"{source}={wanted!r} fits no OpenCL device; there are {known}")
    return fitting


def _open(place: cl.Device | cl.CommandQueue) -> Device | str:
    """The device, or why it is of no use."""
    with _opening:
        if place not in _opened:
            _opened[place] = _try_out(place)
        return _opened[place]


def _try_out(place: cl.Device | cl.CommandQueue) -> Device | str:
    try:
        # Intel's CPU runtime frees a context that only a queue refers to, so it has a name.
        context = cl.Context([place]) if isinstance(place, cl.Device) else place.context
        queue = cl.CommandQueue(context) if isinstance(place, cl.Device) else place
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            return "was given with an out-of-order queue; use an in-order one"
        if not queue.device.endian_little:
            return "is big-endian"
        device = Device(queue)
        device.build(program_source([])[0] + "kernel void probe(global int* y) { *y = 1; }")
    except cl.Error as error:
        return f"cannot be opened: {error}"
    except BackendError as error:
        return " ".join(str(error).split())
    return device
