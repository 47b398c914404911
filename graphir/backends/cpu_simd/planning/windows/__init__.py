"""Convolutions and pools of floats."""
