"""Products and pools of quantized codes."""
