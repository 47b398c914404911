"""Kernels that work on quantized codes. `docs/quantization.md` gives the rules."""

from graphir.reference.quantized import (  # noqa: F401 (importing a module registers its kernels)
    binary,
    conversion,
    products,
    reduction,
    resize,
    softmax,
    unary,
)
