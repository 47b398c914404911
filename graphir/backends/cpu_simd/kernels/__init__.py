"""Kernel generators. A kernel is a frozen description that can emit its own code."""
