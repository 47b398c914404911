"""Kernels that work on quantized codes. `docs/quantization.md` gives the rules."""
