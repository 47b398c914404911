"""The base of layers that are written outside graphir. `docs/custom-layers.md` shows one."""

from typing import Any

import attrs

from graphir.layers.base import Layer
from graphir.tensor import Array


@attrs.frozen(kw_only=True)
class Custom(Layer):
    """A layer that brings its own definition: `compute`, and `decompose` or `kernel` for speed."""

    def compute(self, *inputs: Any, **_: Any) -> Array | tuple[Array, ...]:
        """The outputs in numpy. A subclass names one read-only array for each input.

        Quantized and half-precision inputs arrive as float32, and each result is converted to
        the type that `infer` gave.
        """
        raise NotImplementedError

    def kernel(self, k: Any, /, *inputs: Any, **_: Any) -> Any:
        """The outputs as formulas of their indices, which backends compile to native code.

        `k` is a `graphir.kernel.custom.Kernel`. A subclass names one tensor for each input.
        """
        raise NotImplementedError
