"""The options of a session and of a run. Those that could change an answer are never dropped."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from graphir.compat.onnxruntime.capi import onnxruntime_pybind11_state as errors
from graphir.compat.onnxruntime.environment import CPU

if TYPE_CHECKING:
    from graphir.compat.onnxruntime.values import OrtValue

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None

DATA_FOLDER = "session.model_external_initializers_file_folder_path"
# The other entries tune ONNX Runtime's own threads, memory and rewrites, or allow approximations.
_ONLY_VALUES = {
    "session.load_model_format": ("", "ONNX"),
    "session.save_model_format": ("", "ONNX"),
    "session.gqa_value_layout": ("", "BNSH"),
    "session.compile_only": ("", "0"),
    "ep.context_enable": ("", "0"),
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@attrs.define
class Edits:
    """What the options change in the model before it is compiled."""

    weights: dict[str, OrtValue] = attrs.Factory(dict)
    files: dict[str, bytes] = attrs.Factory(dict)
    """External data, by the name that the model uses."""
    sizes_by_name: dict[str, int] = attrs.Factory(dict)
    sizes_by_denotation: dict[str, int] = attrs.Factory(dict)
    seed: int | None = None


@attrs.define(init=False, eq=False)
class SessionOptions:
    """Slotted, so that a misspelt option is an error, as it is in ONNX Runtime."""

    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    # The rest steer parts of ONNX Runtime that graphir does not have.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = attrs.Factory(dict)
    _edits: Edits = attrs.Factory(Edits)

    def __init__(self) -> None:
        self.__attrs_init__()

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value not in _ONLY_VALUES.get(key, (value,)):
            raise errors.NotImplemented(f"graphir cannot honour {key}={value!r}; leave it out")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._edits.sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._edits.sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._edits.weights[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._edits.weights.update(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._edits.files[name] = bytes(memoryview(buffer).cast("B")[:length])

    def register_custom_ops_library(self, path: str) -> None:
        raise errors.NotImplemented(
            f"graphir cannot load the operators in {path}; define them with graphir.operator"
        )

    def has_providers(self) -> bool:
        return False


@attrs.define(init=False, eq=False)
class RunOptions:
    terminate: bool = False
    """Refuses the calls that start from now on. One that is under way runs to its end."""
    only_execute_path_to_fetches: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = attrs.Factory(dict)

    def __init__(self) -> None:
        self.__attrs_init__()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> None:
        raise errors.NotImplemented("graphir takes no LoRA adapter; feed its weights as inputs")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]


def check_providers(providers: Providers, settings: Sequence[Any] | None) -> None:
    """As in ONNX Runtime, the CPU takes the place of a provider that is not there."""
    if providers is None:
        return
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError(f"providers must be a list, such as [{CPU!r}], not {providers!r}")
    if settings is not None and len(settings) != len(providers):
        raise ValueError("provider_options must have one dict for each of the providers")
    for provider in providers:
        name = provider[0] if isinstance(provider, tuple) and provider else provider
        if not isinstance(name, str):
            raise ValueError(f"a provider is a name, or a name and a dict, not {provider!r}")
        if name != CPU:
            warnings.warn(f"graphir has no provider {name!r}, and runs on the CPU", stacklevel=3)
