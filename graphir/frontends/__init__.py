"""Readers that turn a model of another framework into a Graph."""
