"""Races every layer alone against ONNX Runtime, to find the sizes and types that are slow."""
