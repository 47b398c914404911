"""The backend of `torch.compile(net, backend="graphir")`, which PyTorch finds by its entry point.

Dynamo hands over a graph whose arguments are the weights, the real inputs and their sizes. That is
exported with the weights as constants, so that they can be folded and packed.
"""

from __future__ import annotations

import json
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import torch

import graphir as gi


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Sequence[Any]]:
    """`options` are those of `graphir.compile`. Each `mode` gives the same code."""
    results = [
        getattr(y, "meta", {}).get("example_value") for y in module.graph.output_node().args[0]
    ]
    if any(getattr(y, "requires_grad", False) for y in results) and torch.is_grad_enabled():
        return _refuse_gradients
    is_number = [not isinstance(y, torch.Tensor) for y in results]
    return _Compiled(module, _Roles.of(module, example_inputs), is_number, dict(options or {})).run


def _refuse_gradients(*arguments: Any) -> Sequence[Any]:
    raise gi.UnsupportedError(
        "graphir computes no gradients, but this call needs them; make it under "
        "torch.no_grad() or torch.inference_mode()"
    )


@attrs.frozen
class _Roles:
    """The positions of the graph's arguments, by what becomes of them."""

    tensors: dict[int, list[int]]
    """The real inputs, each with its open axes."""
    weights: list[int]
    floats: list[int]
    """Python's floats, which arrive as tensors, and become constants."""
    sizes: dict[int, tuple[int, int]]
    """The integers that are the size of a tensor: which one, and along which axis."""
    integers: list[int]
    """The others, which are fed as the sizes of empty tensors, and so stay open."""
    changed: list[int] = attrs.Factory(list)
    """The tensors that the graph writes to."""

    @staticmethod
    def of(module: Any, arguments: Sequence[Any]) -> _Roles:
        roles, numbers = _Roles({}, [], [], {}, []), {}
        places: dict[str, tuple[int, int]] = {}
        for at, node in enumerate(module.graph.find_nodes(op="placeholder")):
            if not isinstance(x := node.meta["example_value"], torch.Tensor):
                numbers[at] = str(x)
                continue
            axes = [axis for axis, size in enumerate(x.shape) if not isinstance(size, int)]
            places |= {str(x.shape[axis]): (at, axis) for axis in axes}
            is_buffer = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
            if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False):
                roles.floats.append(at)
            elif is_buffer or isinstance(arguments[at], torch.nn.Parameter):
                roles.weights.append(at)
            else:
                roles.tensors[at] = axes
        roles.sizes.update({at: places[name] for at, name in numbers.items() if name in places})
        roles.integers.extend(at for at in numbers if at not in roles.sizes)
        return roles

    def with_writes(self, module: Any, arguments: Sequence[Any]) -> _Roles:
        """Runs the graph on copies, to see which it writes to. Those cannot be constants."""
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]):
            copies = {at: arguments[at].clone() for at in (*self.tensors, *self.weights)}
            versions = {at: x._version for at, x in copies.items()}
            module(*(copies.get(at, x) for at, x in enumerate(arguments)))
        # A batch norm updates its statistics without counting that as a write.
        changed = [
            at
            for at, x in copies.items()
            if x._version != versions[at] or not ((x == arguments[at]) | (x != x)).all()
        ]
        return attrs.evolve(
            self,
            tensors={at: [] for at in changed} | self.tensors,
            weights=[at for at in self.weights if at not in changed],
            changed=changed,
        )

    def inputs(self, arguments: Sequence[Any]) -> list[Any]:
        empties = (torch.empty(abs(arguments[at]), 0) for at in self.integers)
        return [*(arguments[at].detach() for at in self.tensors), *empties]

    def constants(self, arguments: Sequence[Any]) -> list[float]:
        """The floats, and then the signs of the integers."""
        signs = (-1 if arguments[at] < 0 else 1 for at in self.integers)
        return [*(arguments[at].item() for at in self.floats), *signs]


class _Frozen(torch.nn.Module):  # type: ignore[misc]
    """The graph with only its real inputs. It gives its results, and then the changed tensors."""

    def __init__(self, module: Any, roles: _Roles, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self.roles = module.forward, roles
        self.fixed = {at: arguments[at].detach() for at in roles.weights}
        self.fixed |= {at: _Float(arguments[at].item()) for at in roles.floats}
        self.signs = {at: -1 if arguments[at] < 0 else 1 for at in roles.integers}

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        roles = self.roles
        given = dict(zip([*roles.tensors, *roles.integers], inputs, strict=True)) | self.fixed
        given |= {at: given[at].shape[0] * sign for at, sign in self.signs.items()}
        given |= {at: given[owner].shape[axis] for at, (owner, axis) in roles.sizes.items()}
        given |= {at: given[at].clone() for at in roles.changed}
        results = self.graph(*(given[at] for at in range(len(given))))
        return tuple(map(_as_tensor, [*results, *(given[at] for at in roles.changed)]))


@attrs.frozen
class _Float:
    value: float

    def item(self) -> float:
        return self.value


def _as_tensor(y: Any) -> Any:
    if isinstance(y, torch.Tensor):
        return y.clone()  # Or one that is returned twice would have no name of its own.
    if isinstance(y, bool | torch.SymBool):
        return torch.scalar_tensor(y, dtype=torch.bool)
    is_integer = isinstance(y, int | torch.SymInt)
    return torch.scalar_tensor(y, dtype=torch.int64 if is_integer else torch.float64)


@attrs.frozen
class _Variant:
    """A model, and the calls that it serves. The exporter may narrow what Dynamo left open."""

    model: gi.Model
    constants: list[float]
    ranges: list[tuple[int, int, int, int | None]]
    """An input's position and axis, with its least and greatest size."""

    @staticmethod
    def of(model: gi.Model, constants: list[float]) -> _Variant:
        names, stored = list(model.inputs), json.loads(model.metadata["pytorch.size_ranges"])
        ranges = [(names.index(name), axis, low, high) for name, axis, low, high in stored]
        for at, info in enumerate(model.inputs.values()):
            ranges += [(at, axis, n, n) for axis, n in enumerate(info.shape) if n is not None]
        return _Variant(model, constants, ranges)

    def serves(self, inputs: Sequence[Any], constants: list[float]) -> bool:
        return constants == self.constants and all(
            low <= (size := inputs[at].shape[axis]) and (high is None or size <= high)
            for at, axis, low, high in self.ranges
        )


@attrs.frozen
class _Weights:
    """One module's weights as they were at one time, and what was compiled from them."""

    stamp: list[tuple[int, int]]
    watchers: list[weakref.ref[Any]]
    variants: list[_Variant] = attrs.Factory(list)


@attrs.define
class _Compiled:
    """Modules of one class share a graph, so it may be called with several sets of weights."""

    module: Any
    roles: _Roles
    is_number: list[bool]
    options: dict[str, Any]
    _is_tried: bool = False
    _known: dict[tuple[int, ...], _Weights] = attrs.Factory(dict)
    _lock: threading.Lock = attrs.Factory(threading.Lock)

    def run(self, *arguments: Any) -> Sequence[Any]:
        with self._lock:
            if not self._is_tried:
                _check_devices(arguments)
                self.roles, self._is_tried = self.roles.with_writes(self.module, arguments), True
            if not (self.is_number or self.roles.changed):
                return []
            model = self._model(arguments, inputs := self.roles.inputs(arguments))
        # A model gives tensors only if it is given some.
        results = [
            *map(torch.as_tensor, model.run(dict(zip(model.inputs, inputs, strict=True))).values())
        ]
        for at, new in zip(self.roles.changed, results[len(self.is_number) :], strict=True):
            arguments[at].detach().copy_(new)
        return [y.item() if flag else y for y, flag in zip(results, self.is_number, strict=False)]

    def _model(self, arguments: Sequence[Any], inputs: list[Any]) -> gi.Model:
        variants, constants = self._weights(arguments).variants, self.roles.constants(arguments)
        for variant in variants:
            if variant.serves(inputs, constants):
                return variant.model
        variants.append(_Variant.of(self._compile(arguments, inputs), constants))
        return variants[-1].model

    def _weights(self, arguments: Sequence[Any]) -> _Weights:
        weights = [arguments[at] for at in self.roles.weights]
        stamp = [(w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights]
        key, known = tuple(map(id, weights)), self._known
        if (found := known.get(key)) is None or found.stamp != stamp:
            watchers = [weakref.ref(w, lambda _: known.pop(key, None)) for w in weights]
            found = known[key] = _Weights(stamp, watchers)
        return found

    def _compile(self, arguments: Sequence[Any], inputs: list[Any]) -> gi.Model:
        open_axes = [*self.roles.tensors.values(), *([0] for _ in self.roles.integers)]
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in open_axes)
        with torch.inference_mode(False), torch.no_grad():
            examples = tuple(x.clone(memory_format=torch.contiguous_format) for x in inputs)
            frozen = _Frozen(self.module, self.roles, arguments).eval()
            program = torch.export.export(
                frozen, examples, dynamic_shapes=(shapes,) if shapes else None
            )
            return gi.compile(program, **{"threads": torch.get_num_threads(), **self.options})


def _check_devices(arguments: Sequence[Any]) -> None:
    for x in arguments:
        if isinstance(x, torch.Tensor) and x.device.type != "cpu":
            raise gi.InputError(f"graphir takes tensors on the CPU, not on {x.device}")
