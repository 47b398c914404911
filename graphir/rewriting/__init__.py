"""Patterns of layers, and the rules that rewrite them."""
