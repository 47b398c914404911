"""Finds backends by name, and imports each when it is first asked for."""

import contextlib
import pkgutil
from collections.abc import Sequence
from functools import cache

from graphir.backends.base import Backend
from graphir.errors import BackendError, FallbackWarning, UnavailableError, warn_caller

ENTRY_POINT_GROUP = "graphir.backends"

# These are entry points too. Knowing them here spares most programs a scan of every installed
# package, and lets a checkout run without being installed.
BUILT_IN = {
    "cl": "graphir.backends.cl:ClBackend",
    "cpu_simd": "graphir.backends.cpu_simd:CpuSimdBackend",
    "ref": "graphir.backends.ref:RefBackend",
}
# Those whose programs go into the cache, with a function that says what else they depend on.
MACHINE_KEYS = {
    "cl": "graphir.backends.cl.backend:machine_key",
    "cpu_simd": "graphir.backends.cpu_simd.target:machine_key",
}


def machine_key(name: str) -> str:
    """It makes no backend, since `cpu_simd` would import its planner."""
    return str(pkgutil.resolve_name(MACHINE_KEYS[name])())


def _registered() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)} | BUILT_IN


def available_backends() -> list[str]:
    """The names of the installed backends."""
    return sorted(_registered())


@cache
def _backend_class(name: str) -> type[Backend]:
    location = BUILT_IN.get(name) or _registered().get(name)
    if location is None:
        known = ", ".join(available_backends())
        raise BackendError(f"there is no backend called {name!r}; the installed ones are {known}")
    try:
        found: type[Backend] = pkgutil.resolve_name(location)
    except (ImportError, AttributeError, OSError) as error:
        raise UnavailableError(f"{location} failed to load: {error}") from error
    return found


def get_backend(backend: str | Backend, **options: object) -> Backend:
    """The backend of that name, made with `options`. A Backend is returned as it is."""
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise BackendError(f"a backend is a name or a Backend object, not {backend!r}")
    return _backend_class(backend)(**options)


def usable_backends(wanted: Sequence[str | Backend]) -> list[Backend]:
    """Those that work on this machine. Each of the others gets a warning, once in a process."""
    found, missing = [], []
    for each in wanted:
        try:
            found.append(get_backend(each))
        except UnavailableError as error:
            missing.append(f"backend {each!r} is unavailable: {error}")
    if missing and not found:
        raise UnavailableError("; ".join(missing))
    for message in missing:
        _warn_once(message)
    return found


def working_backends() -> list[Backend]:
    """All that are installed and work on this machine, with the slow `ref` last."""
    found = []
    for name in sorted(available_backends(), key=lambda name: name == "ref"):
        with contextlib.suppress(UnavailableError):
            found.append(get_backend(name))
    return found


def is_unavailable(name: str) -> bool:
    """Whether a backend of this name is installed, but cannot work on this machine."""
    try:
        get_backend(name)
    except BackendError as error:
        return isinstance(error, UnavailableError)
    return False


@cache
def _warn_once(message: str) -> None:
    warn_caller(f"{message}. Going on without it.", FallbackWarning)
