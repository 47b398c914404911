"""Fast float32 and float16 convolutions, products and attention."""

from collections.abc import Sequence

from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.plan import Plan
from graphir.kernel.views import View
from graphir.layers import Layer
from graphir.tensor import TensorInfo


def takes(layer: Layer, inputs: Sequence[TensorInfo], device: Device) -> bool:
    """Whether there is a fast kernel. Other products get a plain one, and attention decomposes."""
    return False


def lower(layer: Layer, inputs: Sequence[View], to: Epilogue, plan: Plan) -> None:
    """Adds the launches of a layer that `takes` accepted. No tensor is empty.

    The inputs may have any strides. The output's rows are dense and evenly spaced.
    """
    raise NotImplementedError
