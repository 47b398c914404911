"""The record that each system's module fills in."""

from typing import NamedTuple


class Processor(NamedTuple):
    arm_features: dict[str, bool]
    """By LLVM's names, though LLVM does not look for them. They mean nothing on other CPUs."""
    cache_bytes: int
    """A core's second-level cache, or 0 if the system does not say."""
    allows_amx: bool = False
    """Whether this process may use Intel's matrix registers."""
