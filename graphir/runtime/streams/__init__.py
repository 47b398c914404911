"""Streams: series of calls to one model, each of which starts from what the last one left."""
