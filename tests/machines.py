"""What differs between the machines that the tests run on."""

import platform

import pytest

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
IS_ARM = platform.machine().lower() in ("aarch64", "arm64")


def skip_unless_x86(where=True):
    """For cases in which a peer's Arm build gives other results than its x86-64 build."""
    if where and not IS_X86:
        pytest.skip("the right answer is that of the peer's x86-64 build")
