"""Fast convolutions, products and attention, and the tuner of their tiles."""

from graphir.backends.cl.heavy.lowering import lower as lower
from graphir.backends.cl.heavy.lowering import lower_codes as lower_codes
from graphir.backends.cl.heavy.lowering import takes as takes
from graphir.backends.cl.heavy.lowering import takes_codes as takes_codes
