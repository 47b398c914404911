"""numpy kernels, written to be read: the definition of each layer."""

from graphir.backends.ref import (  # noqa: F401 (importing a module registers its kernels)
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
from graphir.backends.ref.backend import RefBackend as RefBackend
