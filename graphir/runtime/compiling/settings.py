"""Checks the options of `compile`."""

from collections.abc import Mapping, Sequence
from typing import Any, cast, get_args

from graphir.backends import Backend
from graphir.backends.base import Precision
from graphir.backends.registry import is_unavailable, usable_backends, working_backends
from graphir.errors import BackendError, InputError
from graphir.host import allowed_cores
from graphir.passes import Pass, default_passes

DEFAULT_BACKENDS = ("cpu_simd", "ref")


def is_auto(wanted: Any) -> bool:
    return wanted in ("auto", ["auto"], ("auto",))


def checked_backends(wanted: Any) -> list[Backend]:
    if is_auto(wanted):
        return working_backends()
    if wanted is None:
        wanted = DEFAULT_BACKENDS
    is_list = isinstance(wanted, Sequence) and not isinstance(wanted, str)
    backends = usable_backends(wanted if is_list else [wanted])
    names = [backend.name for backend in backends]
    if not names or len(set(names)) < len(names):
        raise BackendError(f"backends must name one or more, each once; got {names}")
    return backends


def checked_passes(passes: Sequence[Pass] | None) -> list[Pass]:
    if passes is None:
        return default_passes()
    if not isinstance(passes, Sequence) or not all(map(callable, passes)):
        raise InputError(
            f"passes must be a list of functions of a graph, not {passes!r}; "
            "`rewrite_pass` makes one of rules"
        )
    return list(passes)


def checked_threads(threads: int | None) -> int:
    if threads is None:
        return allowed_cores()
    if not hasattr(threads, "__index__") or threads < 1:
        raise InputError(f"threads must be a whole number from 1 up, not {threads!r}")
    return int(threads)


def checked_precision(precision: Any) -> Precision:
    if str(precision) not in get_args(Precision):
        raise InputError(
            f"precision is 'float32' or 'float16', or for a CPU's products 'bfloat16' or "
            f"'dynamic_int8', not {precision!r}"
        )
    return cast(Precision, str(precision))


def checked_hints(hints: Mapping[str, str] | None, backends: Sequence[Backend]) -> dict[str, str]:
    if not isinstance(hints, Mapping | None):
        raise InputError(f"hints must be a dict from layers' names to backends', not {hints!r}")
    names = [backend.name for backend in backends]
    for layer, wanted in (hints or {}).items():
        if wanted not in names and not is_unavailable(wanted):
            raise BackendError(f"layer {layer!r} asks for {wanted!r}, which is not in {names}")
    return dict(hints or {})
