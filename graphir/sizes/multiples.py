"""Whole multiples of a size: of a tile, a vector or an alignment."""


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size
