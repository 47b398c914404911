"""Has each launch call the next one's weights into the cache, on NVIDIA's GPUs.

With few rows, a product mostly waits for its weights, while memory idles between launches.
"""

from collections.abc import Sequence
from itertools import pairwise

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.launch import Launch
from graphir.kernel.views import View
from graphir.sizes import is_open

# A smaller model stays in the cache from one call to the next.
_FEWEST_MODEL_BYTES = 24 << 20
_WEIGHT_BYTES = range(16 << 10, 16 << 20)
# A launch with more work-items for each compute unit has use for the memory itself.
_MOST_ITEMS = 1024
_PREFETCH = """
for (int at = get_global_id(0) * 128; at < places.sizes[%d]; at += get_global_size(0) * 128)
    __asm__ volatile("prefetch.global.L2 [%%0];" :: "l"((global const char*)upcoming + at));"""


def warmed(launches: Sequence[Launch], device: Device) -> list[Launch]:
    weights = {view.buffer for launch in launches for view in _constants(launch)}
    if not device.has_ptx or sum(each.nbytes for each in weights) < _FEWEST_MODEL_BYTES:
        return [*launches]
    return [*(_warming(*pair, device) for pair in pairwise(launches)), launches[-1]]


def _constants(launch: Launch) -> list[View]:
    return [view for view in launch.reads.values() if view.buffer.data is not None]


def _warming(launch: Launch, following: Launch, device: Device) -> Launch:
    view = max(_constants(following), key=lambda view: view.buffer.nbytes, default=None)
    (items,) = launch.global_size
    is_busy = is_open(items) or items > _MOST_ITEMS * device.compute_units
    if view is None or view.buffer.nbytes not in _WEIGHT_BYTES or is_busy or following.fault:
        return launch
    line = _PREFETCH % len(launch.sizes)
    return attrs.evolve(
        launch,
        body=launch.body + line,
        reads={**launch.reads, "upcoming": view.with_layout((), (), -view.offset)},
        sizes=(*launch.sizes, view.buffer.nbytes),
    )
