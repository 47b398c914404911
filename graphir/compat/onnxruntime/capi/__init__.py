"""Where programs look for ONNX Runtime's exceptions."""

from graphir.compat.onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state
