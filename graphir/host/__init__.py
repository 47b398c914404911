"""This machine: what its system knows of the processor, and its memory, files and terminal."""

import sys
from functools import cache

from graphir.host.facts import Processor

if sys.platform == "win32":
    from graphir.host import windows as _system
elif sys.platform == "darwin":
    from graphir.host import macos as _system
else:
    from graphir.host import linux as _system


@cache
def processor() -> Processor:
    return _system.processor()


def allowed_cores() -> int:
    """The physical cores that this process may run on now, and at least one."""
    return max(1, int(_system.allowed_cores()))
