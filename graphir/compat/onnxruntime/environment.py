"""What ONNX Runtime says of itself, and its settings for a whole process."""

import graphir as gi

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this is."""

CPU = "CPUExecutionProvider"

seed: int | None = None


def set_seed(value: int, /) -> None:
    """Makes the sessions that are created from here on draw the same random numbers each time."""
    global seed
    seed = value


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"graphir {gi.__version__}, with the interface of ONNX Runtime {__version__}"


def set_default_logger_severity(level: int) -> None:
    """graphir keeps no log."""


def set_default_logger_verbosity(level: int) -> None:
    """graphir keeps no log."""


def disable_telemetry_events() -> None:
    """graphir has no telemetry."""


def enable_telemetry_events() -> None:
    """graphir has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """graphir needs none of those libraries."""
