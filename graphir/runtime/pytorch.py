"""The Model of a program from PyTorch, which answers tensors with tensors."""

import json
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from graphir.errors import FileError, InputError
from graphir.frontends.pytorch import RANGES
from graphir.runtime.model import Model
from graphir.tensor import DType


class TorchModel(Model):
    """Gives tensors if any input is one, and refuses sizes that it was not exported for."""

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None, **options: Any
    ) -> dict[str, Any]:
        if not isinstance(inputs, Mapping) or not isinstance(out, Mapping | None):
            return super().run(inputs, out, **options)
        arrays = self._arrays(inputs)
        buffers = out and {name: _as_array(f"out[{name!r}]", y) for name, y in out.items()}
        results = super().run(arrays, buffers, **options)
        if any(map(_is_tensor, inputs.values())):
            results = {name: _as_tensor(y) for name, y in results.items()}
        return {name: out.get(name, y) for name, y in results.items()} if out else results

    def __call__(self, *inputs: Any) -> Any:
        results = tuple(self.run(self._by_name(inputs)).values())
        return results[0] if len(results) == 1 else results

    def _arrays(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = {name: _as_array(f"input {name!r}", x) for name, x in inputs.items()}
        for name, axis, least, greatest in self._ranges:
            shape = getattr(arrays.get(name), "shape", ())
            if axis < len(shape) and not least <= shape[axis] <= greatest:
                raise InputError(
                    f"input {name!r} has shape {shape}, but axis {axis} was exported for sizes "
                    f"from {least} to {greatest}; export it with a wider torch.export.Dim"
                )
        return arrays

    @cached_property
    def _ranges(self) -> list[tuple[str, int, int, float]]:
        try:
            return [
                (str(name), abs(int(axis)), int(least), np.inf if most is None else int(most))
                for name, axis, least, most in json.loads(self.metadata.get(RANGES, "[]"))
            ]
        except (TypeError, ValueError, OverflowError):
            raise FileError(f"the model's metadata {RANGES!r} is damaged") from None


def _is_tensor(x: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(x, torch.Tensor)


def _as_array(role: str, x: Any) -> Any:
    """A view of a tensor's memory. Anything else stays as it is."""
    if not _is_tensor(x):
        return x
    torch = sys.modules["torch"]
    if x.requires_grad and torch.is_grad_enabled():
        raise InputError(
            f"{role} needs gradients, which graphir does not compute; pass x.detach(), or call "
            "the model under torch.no_grad()"
        )
    if not x.is_cpu:
        raise InputError(f"{role} is on {x.device}; pass x.cpu()")
    try:
        if x.dtype is torch.bfloat16:
            return x.detach().view(torch.int16).numpy().view(DType.BFLOAT16.numpy)
        return x.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{role} cannot be read as an array: {error}") from None


def _as_tensor(y: Any) -> Any:
    torch = sys.modules["torch"]
    if y.dtype == DType.BFLOAT16.numpy:
        return torch.from_numpy(y.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(y)
