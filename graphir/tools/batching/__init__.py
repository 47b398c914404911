"""Runs a model over a folder of files. `docs/batch.md` is the manual."""

from graphir.tools.batching.running import Batch, batch

__all__ = ["Batch", "batch"]
