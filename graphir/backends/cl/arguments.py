"""What each kernel's arguments are, for any handles and any values of the open sizes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from graphir.backends.arena import Block
from graphir.backends.cl.device import Device
from graphir.backends.cl.launch import MOST_ELEMENTS, Launch
from graphir.backends.cl.memory import DeviceHandle
from graphir.errors import InputError
from graphir.kernel.views import Buffer
from graphir.sizes import Evaluation, Sizes, is_open
from graphir.tensor import Array


class Arguments:
    """A kernel takes some buffers, and then its `places`: a word for each view and open size.

    The caller's handles are the ports and then the arena. All kernels' words are in one array.
    """

    def __init__(
        self,
        launches: Sequence[Launch],
        ports: Sequence[Buffer],
        blocks: Mapping[Buffer, Block],
        constants: Mapping[Buffer, DeviceHandle],
        device: Device,
    ) -> None:
        self.buffers: list[list[int]] = []
        """For each launch, the parameter that each view lies in."""
        self.users: list[dict[tuple[int, int], None]] = [{} for _ in range(len(ports) + 1)]
        """For each handle, the launches and parameters that are its buffer."""
        self.constants: list[tuple[int, int, DeviceHandle]] = []
        handles = dict.fromkeys(blocks, len(ports)) | {x: at for at, x in enumerate(ports)}
        words: list[int] = []
        homes, self._ends = [], [0]
        self._copies: list[tuple[int, int, list[int]]] = []
        for number, launch in enumerate(launches):
            parameters: dict[object, int] = {}
            self.buffers.append([])
            for at, view in enumerate(launch.views):
                known, home = constants.get(view.buffer), handles.get(view.buffer, -1)
                key = (known.buffer if known else home) if device.shares_buffers else at
                self.buffers[-1].append(parameter := parameters.setdefault(key, len(parameters)))
                if known:
                    self.constants.append((number, parameter, known))
                else:
                    self.users[home][number, parameter] = None
                place = known or blocks.get(view.buffer)
                words.append((place.offset if place else 0) + view.offset * view.dtype.itemsize)
                homes.append(home)
            if (
                launch.is_copy
                and -1 not in homes[-2:]
                and len({x.strides for x in launch.views}) == 1
            ):
                self._copies.append((number, self._ends[-1], homes[-2:]))
            words += launch.sizes
            homes += [-1] * len(launch.sizes)
            self._ends.append(len(words))
        self.places_parameters = [max(each) + 1 for each in self.buffers]
        self.length, self._homes = len(words), np.array(homes, int)
        self._owners = np.repeat(np.arange(len(launches)), np.diff(self._ends))
        counts = {view.size for launch in launches for view in launch.views if is_open(view.size)}
        self._numbers = [*words, *(launch.global_size[0] for launch in launches), *counts]
        self._evaluate = Evaluation(self._numbers) if is_open(*self._numbers) else None

    def at(self, sizes: Sizes) -> tuple[Array, list[int]]:
        """The words, if each handle started its buffer; and each launch's global size."""
        numbers = self._evaluate(sizes) if self._evaluate else self._numbers
        end = self.length + len(self.buffers)
        if (count := max(numbers[end:], default=0)) > MOST_ELEMENTS:
            raise InputError(
                f"cl takes tensors of up to {MOST_ELEMENTS:,} elements, but at {dict(sizes)} one "
                f"has {count:,}; try a smaller batch"
            )
        return np.array(numbers[: self.length], np.int64), numbers[self.length : end]

    def placed(self, words: Array, offsets: Sequence[int]) -> Array:
        """The words, for handles that start so many bytes into their buffers."""
        return np.asarray(words + np.array([*offsets, 0])[self._homes])

    def idle(self, words: Array, buffers: Sequence[int]) -> set[int]:
        """The copies whose two ends are one place, if the handles are in buffers of these names."""
        return {
            number
            for number, at, (to, source) in self._copies
            if words[at] == words[at + 1] and buffers[to] == buffers[source]
        }

    def changes(self, old: Array, new: Array) -> Iterator[tuple[int, int, Array]]:
        """The launches whose `places` differ, with that parameter's position and its value."""
        for number in np.unique(self._owners[old != new]).tolist():
            own = new[self._ends[number] : self._ends[number + 1]]
            yield number, self.places_parameters[number], own
