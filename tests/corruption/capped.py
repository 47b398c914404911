"""Runs a function in a forked child, under caps on memory and CPU time."""

import faulthandler
import os
import resource
import signal
import traceback
import warnings
from pathlib import Path

import graphir as gi

SPARE_BYTES = 2 << 30
CPU_SECONDS = 30
CLEAN_ENDS = ("result", "refused", "out of memory")


def ending(attempt, *arguments):
    """How the call ends: one of CLEAN_ENDS, or else a description of the fault."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            cap_memory()
            faulthandler.register(signal.SIGXCPU, chain=True)
            faulthandler.enable()
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.write(writer, _attempted(attempt, arguments).encode(errors="replace")[-4000:])
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, errors="replace") as pipe:
        text = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return f"killed by {signal.Signals(-code).name}" if code < 0 else text or f"exit status {code}"


def cap_memory():
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + SPARE_BYTES, held + SPARE_BYTES))


def _attempted(attempt, arguments):
    # numpy's warnings are faults too: they mean arithmetic that nobody checked.
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", gi.FallbackWarning)
    try:
        attempt(*arguments)
    except gi.GraphirError as error:
        return "out of memory" if "memory" in str(error) else "refused"
    except Exception:
        return traceback.format_exc(-4)
    return "result"
