"""The `cl` backend."""

import os
from collections.abc import Sequence

import pyopencl as cl

from graphir.backends.base import Backend, HandBack, Options, Partition, Step
from graphir.backends.cl import fusion
from graphir.backends.cl.constants import Constants
from graphir.backends.cl.device import Choice, Device, list_devices, open_device
from graphir.backends.cl.executable import Executable
from graphir.backends.cl.heavy.tuner import Tuner, tuning_path
from graphir.backends.cl.heavy.tuning_file import read_tuning
from graphir.backends.cl.inspection import inspected
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.lowering import lower, why_not_lowered
from graphir.backends.cl.plan import Plan
from graphir.backends.handles import TensorHandleFactory
from graphir.errors import BackendError, size_needed_by
from graphir.graph import Node
from graphir.kernel.storage import Storage
from graphir.kernel.views import Buffer
from graphir.layers import Layer
from graphir.rewriting.rules import Rule


class ClBackend(Backend):
    """Compiles each partition to one OpenCL program.

    `device` is a number from `graphir backends`, "gpu", "cpu", a part of a name, a pyopencl
    Device, or an in-order pyopencl CommandQueue of yours. Without it, GRAPHIR_CL_DEVICE decides,
    and then the first usable GPU does.

    `tuning` (or GRAPHIR_CL_TUNING) names a file of tuned tiles. With a `tuning_level` from 1
    (quick) to 3 (thorough), compiling measures the kernels that it lacks, and adds them to it.
    """

    name = "cl"
    half_precision = True
    takes_symbols = True

    def __init__(
        self,
        device: Choice = None,
        *,
        tuning: str | os.PathLike[str] | None = None,
        tuning_level: int = 0,
    ) -> None:
        self._device = open_device(device)
        self._tuner = Tuner(self._device, tuning, tuning_level)

    @property
    def queue(self) -> cl.CommandQueue:
        """Where all its work is enqueued. Make the pyopencl arrays that a model uses on it."""
        return self._device.queue

    def details(self) -> Sequence[str]:
        return list_devices(self._device)

    def why_not(self, node: Node[Layer]) -> str | None:
        return why_not_lowered(node, self._device)

    def handle_factories(self) -> Sequence[TensorHandleFactory]:
        return (self._device.memory,)

    def fusion_rules(self) -> Sequence[Rule]:
        return fusion.RULES

    def compile(self, partition: Partition, options: Options) -> Sequence[Step]:
        device = self._device
        constants = options.shared.setdefault(self.name, Constants(device))
        while True:
            plan, ports = _planned(partition, device, options)
            launches = plan.needed(ports)
            layers = [plan.layers[launch] for launch in launches]
            if not device.has_float64:
                _hand_back_float64(partition, launches, layers)
            executable = Executable(self._tuner.tuned(launches), ports, device, constants)
            if device.largest_group == 1 or executable.fits():
                break
            device = device.with_smaller_groups
        step = Step(
            inputs=partition.inputs,
            outputs=partition.outputs,
            create=executable.bind,
            scratch_bytes=executable.scratch_bytes,
        )
        return [inspected(step, executable, layers) if options.inspect else step]


def machine_key() -> str:
    """All that a program for the default device depends on, beside the model and its options."""
    device, tuning = open_device(), tuning_path(None)
    tiles = tuning and read_tuning(tuning).get(device.name)
    if tuning and tiles is None:
        raise BackendError("each compilation warns of a tuning file for other devices")
    return repr((device.identity, device.build_options, device.largest_group, tiles))


def _planned(partition: Partition, device: Device, options: Options) -> tuple[Plan, list[Buffer]]:
    """With the buffers of the inputs and then the outputs."""
    storage = Storage(partition.nodes, partition.inputs, partition.outputs)
    plan = Plan(device, options)
    for node in partition.nodes:
        plan.layer = node.name
        with size_needed_by(node.name):
            lower(node, storage, plan)
    return plan, [storage.read(value).buffer for value in (*partition.inputs, *partition.outputs)]


def _hand_back_float64(
    partition: Partition, launches: Sequence[Launch], layers: Sequence[str]
) -> None:
    """Some layers of other types compute in float64, which shows only in their kernels."""
    pairs = zip(layers, launches, strict=True)
    if needy := {layer for layer, launch in pairs if launch.needs_float64}:
        reason = "computes it in float64, which the device lacks"
        raise HandBack({node: reason for node in partition.nodes if node.name in needy})
