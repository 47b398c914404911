"""Launches that can be cut into tiles in several ways."""

from collections.abc import Sequence
from typing import Any, Protocol

import attrs

from graphir.backends.cl.launch import Launch


class Job(Protocol):
    @property
    def key(self) -> str:
        """Its name in a tuning file. Jobs of one name are fastest with the same tile."""

    def candidates(self) -> Sequence[tuple[int, ...]]:
        """Every tile that gives the right answer on the device, the likely fastest first."""

    def launch(self, tile: Any) -> Launch: ...


@attrs.frozen(kw_only=True, eq=False)
class TunableLaunch(Launch):
    job: Job

    def retiled(self, tile: tuple[int, ...]) -> Launch:
        return self.job.launch(tile)


def tunable(job: Job) -> TunableLaunch:
    """The job's launch with its default tile."""
    default = job.launch(job.candidates()[0])
    return TunableLaunch(job=job, **attrs.asdict(default, recurse=False))
