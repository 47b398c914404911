"""Weights of fewer bits than float32, which stay so in memory."""
