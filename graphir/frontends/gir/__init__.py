"""graphir's own model files. `docs/gir.md` gives the format."""

from graphir.frontends.gir.container import MAGIC as MAGIC
from graphir.frontends.gir.reading import read as read
from graphir.frontends.gir.writing import encoded as encoded
