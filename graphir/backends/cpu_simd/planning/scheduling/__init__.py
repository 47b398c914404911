"""Chains of operations: their bands, their threads, and what those cost."""
