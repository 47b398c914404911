"""numpy kernels, written to be read: the definition of each layer."""

from graphir.reference import (  # noqa: F401 (importing a module registers its kernels)
    block_weights,
    detection,
    elementwise,
    indexing,
    movement,
    normalization,
    products,
    quantized,
    quantizing,
    recurrent,
    recurrent_integer,
    reduction,
    resize,
    sizing,
    spatial,
)
