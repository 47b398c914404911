"""Pieces of OpenCL C that the kernels here are put together from."""

from collections.abc import Sequence
from string import Template

from graphir.backends.cl.syntax import is_aligned
from graphir.kernel.views import View


def fill(template: str, **parts: object) -> str:
    """The template with each `$name` replaced. A list stands for its lines."""
    texts = {name: "\n".join(p) if isinstance(p, list) else p for name, p in parts.items()}
    return Template(template).substitute(texts)


def constants(**values: int) -> str:
    return f"enum {{ {', '.join(f'{name} = {int(each)}' for name, each in values.items())} }};"


def all_of(conditions: Sequence[str]) -> str:
    # Not &&, which compiles to branches.
    return "(" + (" & ".join(f"({each})" for each in conditions) or "1") + ")"


def vector_width(view: View, most: int) -> int:
    """The widest aligned vectors, up to `most`, that the view's last axis divides into."""
    fitting = (n for n in (8, 4, 2) if n <= most and not view.shape[-1] % n)
    return next((n for n in fitting if is_aligned(view, n)), 1)
