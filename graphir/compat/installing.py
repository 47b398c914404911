"""Makes the other runtimes' import names lead to graphir."""

import os
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from graphir.compat import litert, onnxruntime
from graphir.compat.onnxruntime.capi import onnxruntime_pybind11_state

_STAND_INS = str(Path(__file__).with_name("stand_ins"))
_VERSIONS = {
    "onnxruntime": onnxruntime.__version__,
    "ai-edge-litert": "2.4.1",
    "tflite-runtime": "2.14.0",
}


def install() -> None:
    """From here on, importing ONNX Runtime or LiteRT's interpreter gives graphir's stand-ins.

    So it does in the processes that `multiprocessing` starts. Modules that have already imported
    the real packages keep them.
    """
    # The real package's tools, such as its quantizer, are plain Python and stay within reach.
    onnxruntime.__path__[1:] = _real_folders("onnxruntime")
    sys.modules["onnxruntime"] = onnxruntime
    _attach("onnxruntime.capi", onnxruntime.capi)
    _attach("onnxruntime.capi.onnxruntime_inference_collection", onnxruntime)
    for name in "onnxruntime_pybind11_state", "_pybind_state":
        _attach(f"onnxruntime.capi.{name}", onnxruntime_pybind11_state)
    for name in "ai_edge_litert", "tflite_runtime":
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = _real_folders(name)
        package = sys.modules[name] = module_from_spec(spec)
        vars(package)["__version__"] = _VERSIONS[name.replace("_", "-")]
        _attach(f"{name}.interpreter", litert)
    if _STAND_INS not in sys.path:
        sys.path.insert(0, _STAND_INS)
    if not any(isinstance(finder, _Distributions) for finder in sys.meta_path):
        sys.meta_path.append(_Distributions())


def _attach(name: str, module: ModuleType) -> None:
    parent, _, child = name.rpartition(".")
    sys.modules[name] = module
    setattr(sys.modules[parent], child, module)


def _real_folders(package: str) -> list[str]:
    spec = PathFinder.find_spec(package, [folder for folder in sys.path if folder != _STAND_INS])
    return list(spec.submodule_search_locations or []) if spec else []


class _Distribution(metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {_VERSIONS[name]}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(_STAND_INS, path)


class _Distributions(metadata.DistributionFinder):
    """Answers the programs that ask `importlib.metadata` whether a runtime is installed."""

    def find_spec(self, *_: Any, **__: Any) -> None:
        return None

    def find_distributions(
        self, context: metadata.DistributionFinder.Context | None = None
    ) -> Iterator[metadata.Distribution]:
        if context and (name := (context.name or "").lower().replace("_", "-")) in _VERSIONS:
            yield _Distribution(name)
