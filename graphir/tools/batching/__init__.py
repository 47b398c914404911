"""Runs a model over a folder of files. `docs/batch.md` is the manual."""

from graphir.tools.batching.running import Batch as Batch
from graphir.tools.batching.running import batch as batch
