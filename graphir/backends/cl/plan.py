"""The launches of a partition, as they are collected."""

import attrs

from graphir.backends.base import Options
from graphir.backends.cl.device import Device
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.nests import nest_launches
from graphir.kernel.describe import reshaped
from graphir.kernel.nest import Nest, copy
from graphir.kernel.views import View
from graphir.tensor import Shape


@attrs.define
class Plan:
    """Work is added in the order in which it runs."""

    device: Device
    options: Options
    launches: list[Launch] = attrs.Factory(list)

    def add(self, *work: Launch | Nest) -> None:
        for each in work:
            self.launches += nest_launches(each, self.device) if isinstance(each, Nest) else [each]

    def reshape(self, x: View, shape: Shape) -> View:
        """x in another shape, copied if its strides cannot express that. Not for an output."""
        nests, view = reshaped(x, shape)
        self.add(*nests)
        return view

    def dense(self, x: View) -> View:
        """x in row-major order, from the start of a buffer."""
        if x.is_dense and not x.offset:
            return self.reshape(x, x.shape)
        if (data := x.constant) is not None:
            return View.of(data)
        self.add(copy(dense := View.new(x.shape, x.dtype), x))
        return dense
