"""graphir's own model files. `docs/gir.md` gives the format."""

from graphir.frontends.gir.container import MAGIC
from graphir.frontends.gir.reading import read
from graphir.frontends.gir.writing import encoded, save

__all__ = ["MAGIC", "encoded", "read", "save"]
