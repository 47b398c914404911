"""Shows what a model does. `docs/tools.md` has examples."""

from graphir.tools.batching import Batch, batch
from graphir.tools.comparing import diff
from graphir.tools.difference import Difference
from graphir.tools.explaining import Explanation, explain
from graphir.tools.exporting import Export, export
from graphir.tools.inner import watch, with_outputs
from graphir.tools.picture import Picture, draw
from graphir.tools.profiling import Profile, profile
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
