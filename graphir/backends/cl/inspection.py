"""Times each layer of a partition by the device's own clock."""

from collections.abc import Sequence

import attrs
import pyopencl as cl

from graphir.backends.base import Handles, Step, Workload
from graphir.backends.cl.executable import Executable
from graphir.backends.inspection import Inspection, Region, Span


def inspected(step: Step, executable: Executable, layers: Sequence[str]) -> Step:
    """The step, on a queue that notes its launches' times. `layers` says whose each launch is."""
    usual, profiling = executable.device.queue, cl.command_queue_properties.PROFILING_ENABLE
    queue = cl.CommandQueue(usual.context, usual.device, profiling)
    events: dict[int, cl.Event] = {}

    def create(handles: Handles) -> Workload:
        launches = executable.bind(handles)

        def run() -> None:
            events.clear()
            events.update(launches.on(queue))

        return run

    def spans() -> list[Span]:
        origin = events[min(events)].profile.queued if events else 0
        return [
            Span(layers[at], (x.profile.start - origin) / 1e9, (x.profile.end - origin) / 1e9)
            for at, x in events.items()
        ]

    regions = [
        Region(layers[block.first], layers[block.last], block.offset, block.size)
        for block in executable.blocks.values()
    ]
    return attrs.evolve(step, create=create, inspection=Inspection(spans=spans, regions=regions))
