"""The passes that `compile` runs unless it is given others."""

from graphir.rewrite import Pass


def default_passes() -> list[Pass]:
    """A new list, to print, reorder or extend, and hand to `compile(passes=...)`."""
    return []
