"""Fast float32 and float16 convolutions, products and attention, and the tuner of their tiles."""

from graphir.backends.cl.heavy.lowering import lower as lower
from graphir.backends.cl.heavy.lowering import takes as takes
