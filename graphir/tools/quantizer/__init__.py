"""Turns a float model into a quantized one. `docs/quantizer.md` is the guide."""

from graphir.tools.quantizer.arrays import dequantize_array as dequantize_array
from graphir.tools.quantizer.arrays import quantize_array as quantize_array
from graphir.tools.quantizer.quantizing import quantize as quantize
from graphir.tools.quantizer.report import QuantizationReport as QuantizationReport
from graphir.tools.quantizer.report import quantization_report as quantization_report
