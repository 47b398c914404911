"""Says when a product of codes is better done by the matrix unit, and how it is cut then."""

from graphir.backends.cpu_simd.kernels.amx.integer_conv import words_at_once
from graphir.backends.cpu_simd.native.amx import ROWS, SIDE
from graphir.backends.cpu_simd.planning.windows.tiling import Panels, Tiling
from graphir.backends.cpu_simd.target import COSTS
from graphir.sizes.multiples import ceil_div


def amx_tiling(steps: int, columns: int, runs: int, pixels: int) -> Tiling:
    """For one row of `pixels`."""
    full, rest = divmod(columns, SIDE)
    kinds = Panels(0, full, SIDE, SIDE), Panels(full * SIDE, int(rest > 0), rest, SIDE)
    registers = ceil_div(pixels, ROWS) * ceil_div(columns, ROWS)
    each = runs * steps // words_at_once(steps) * COSTS.amx_product + COSTS.amx_square / 4
    return Tiling(1, tuple(kind for kind in kinds if kind.repeats), registers * each)


def amx_pays(steps: int, columns: int, runs: int, pixels: int) -> bool:
    """Against two dot products of vectors in a cycle, whose tiles are as tall as they like."""
    by_vectors = max(pixels, 4) * ceil_div(columns, ROWS) * runs * steps * 0.55
    return (
        pixels >= 4
        and amx_tiling(steps, columns, runs, pixels).cycles + COSTS.amx_call < by_vectors
    )
