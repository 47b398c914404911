"""Launches that can be cut into tiles in several ways."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.launch import Launch
from graphir.sizes import is_open, larger, smaller


class Band(NamedTuple):
    """Some values of an open count of rows, which have a kernel of their own.

    All bands' kernels are built at once, and those that a call is not for get no work-items.
    """

    low: int
    high: int | None
    usual: int

    def __str__(self) -> str:
        return f" from {self.low}"

    def holds(self, rows: int) -> int:
        """1 or 0."""
        is_over = smaller(larger(rows + 1 - self.low, 0), 1)
        return is_over if self.high is None else smaller(is_over, larger(self.high + 1 - rows, 0))


_BANDS = (Band(0, 32, 8), Band(33, 2047, 320), Band(2048, None, 8192))


def bands(rows: int, device: Device) -> Sequence[Band | None]:
    """No one tile suits a single token and thousands. A CPU minds that less than the builds."""
    return _BANDS if is_open(rows) and device.is_gpu else [None]


class TunableJob(Protocol):
    @property
    def key(self) -> str:
        """Its name in a tuning file. Jobs of one name are fastest with the same tile."""

    def candidates(self) -> Sequence[tuple[int, ...]]:
        """Every tile that gives the right answer on the device, the likely fastest first."""

    def launch(self, tile: Any) -> Launch: ...


@attrs.frozen(kw_only=True, eq=False)
class TunableLaunch(Launch):
    job: TunableJob

    def retiled(self, tile: tuple[int, ...]) -> Launch:
        return self.job.launch(tile)


def tunable(job: TunableJob) -> TunableLaunch:
    """The job's launch with its default tile."""
    default = job.launch(job.candidates()[0])
    return TunableLaunch(job=job, **attrs.asdict(default, recurse=False))
