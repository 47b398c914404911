"""Quantized arithmetic as formulas. `docs/quantization.md` gives the rules."""
