"""`Interpreter` and its signatures."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from graphir.compat.litert.errors import ArgumentError
from graphir.compat.litert.subgraph import Resources, Subgraph

if TYPE_CHECKING:
    from graphir.compat.litert.file import File


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> NoReturn:
    """Fails as it does for a missing library, after which most programs go on without one."""
    raise ArgumentError(f"graphir cannot load the delegate {library}; leave it out")


class Interpreter:
    """One thread at a time may use it. The model is compiled by `allocate_tensors`."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        if experimental_delegates:
            raise ArgumentError("graphir takes no delegates; leave them out")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ArgumentError(f"num_threads must be a whole number from 1, not {num_threads!r}")
        if not isinstance(resolver := experimental_op_resolver_type, OpResolverType):
            raise ArgumentError(f"{resolver!r} is not an OpResolverType")
        self._file = file = _opened(model_path, model_content)
        options = {"threads": num_threads or 1, "exact": resolver is OpResolverType.BUILTIN_REF}
        resources = Resources()
        self._subgraphs = [
            Subgraph(file, index, resources, experimental_preserve_all_tensors, options)
            for index in range(len(file.subgraphs))
        ]
        self._main = self._subgraphs[0]

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        return self._subgraph(subgraph_index).view(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor's own memory, which lasts until the next call."""
        return lambda: self._main.view(tensor_index)

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def get_input_details(self) -> list[dict[str, Any]]:
        return [*map(self._main.details, self._main.inputs)]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [*map(self._main.details, self._main.outputs)]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        details = self._subgraph(subgraph_index).details
        return [*map(details, range(self._file.subgraphs[subgraph_index].tensor_count))]

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self._file.signatures)
        return SignatureRunner(
            self, keys[0] if signature_key is None and len(keys) == 1 else signature_key
        )

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise ArgumentError(
                f"there is no subgraph {index}; the file has {len(self._subgraphs)}"
            )
        return self._subgraphs[index]


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **kwargs: Any) -> None:
        if custom_op_registerers:
            raise ArgumentError("graphir cannot load native operators; use graphir.operator")
        super().__init__(**kwargs)


class SignatureRunner:
    """Runs one signature, and resizes it to fit what it is given."""

    def __init__(self, interpreter: Interpreter, signature_key: str | None) -> None:
        signatures = interpreter._file.signatures
        if signature_key is None or signature_key not in signatures:
            raise ArgumentError(
                f"name one of the signatures {list(signatures)}, not {signature_key!r}"
            )
        self._signature = signatures[signature_key]
        # Not LiteRT's promise, but its own tools read it.
        self._subgraph_index = self._signature.subgraph
        self._subgraph = interpreter._subgraphs[self._subgraph_index]

    def __call__(self, /, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        subgraph, indices = self._subgraph, self._signature.inputs
        if inputs.keys() != indices.keys():
            raise ArgumentError(f"the signature takes {list(indices)}, not {list(inputs)}")
        for name, x in inputs.items():
            subgraph.resize(indices[name], np.shape(x), strict=False)
        subgraph.allocate()
        for name, x in inputs.items():
            subgraph.set(indices[name], x)
        subgraph.invoke()
        return {name: subgraph.view(i).copy() for name, i in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(i) for name, i in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(i) for name, i in self._signature.outputs.items()}


def _opened(path: str | os.PathLike[str] | None, content: bytes | None) -> File:
    from graphir.compat.litert.file import File  # The schema's modules are slow to import.

    if path and not content:
        try:
            return File(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise ArgumentError(f"{path}: cannot be read ({error.strerror})") from None
    if content and not path:
        return File(bytes(content), "the model")
    raise ArgumentError("give either model_path or model_content")
