"""Shows what a model does. `docs/tools.md` has examples."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphir.tools.batching import Batch, batch
    from graphir.tools.comparison.comparing import diff
    from graphir.tools.comparison.difference import Difference
    from graphir.tools.drawing.picture import Picture, draw
    from graphir.tools.explanation.explaining import Explanation, explain
    from graphir.tools.exporting import Export, export
    from graphir.tools.inner import watch, with_outputs
    from graphir.tools.measurement.profiling import Profile, profile
    from graphir.tools.quantizer import QuantizationReport, quantization_report

__all__ = [
    "Batch",
    "Difference",
    "Explanation",
    "Export",
    "Picture",
    "Profile",
    "QuantizationReport",
    "batch",
    "diff",
    "draw",
    "explain",
    "export",
    "profile",
    "quantization_report",
    "watch",
    "with_outputs",
]

_HOMES = {
    "Batch": "batching",
    "Difference": "comparison.difference",
    "Explanation": "explanation.explaining",
    "Export": "exporting",
    "Picture": "drawing.picture",
    "Profile": "measurement.profiling",
    "QuantizationReport": "quantizer",
    "batch": "batching",
    "diff": "comparison.comparing",
    "draw": "drawing.picture",
    "explain": "explanation.explaining",
    "export": "exporting",
    "profile": "measurement.profiling",
    "quantization_report": "quantizer",
    "watch": "inner",
    "with_outputs": "inner",
}


def __getattr__(name: str) -> Any:
    """A tool is imported when it is first used, since `graphir run` needs only what reads files."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
