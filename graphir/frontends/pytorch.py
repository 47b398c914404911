"""PyTorch's exported programs, by way of its own ONNX exporter. Nothing is written to disk."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphir.errors import FileError, UnavailableError, UnsupportedError
from graphir.tensor import Array

RANGES = "pytorch.size_ranges"
"""Marks a model from PyTorch in its metadata, with the sizes for which it was exported: as JSON,
a list of [input, axis, least, greatest or null]."""

# The first with Attention, which would otherwise arrive in pieces.
_OPSET = 23
# Protobuf holds 2 GB at most, and copies what it holds, so larger weights stay outside it.
_LARGEST_INLINE = 1024


def is_program(model: object) -> bool:
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(model, export.ExportedProgram)


def load_archive(data: bytes | memoryview) -> Any:
    """The program in a .pt2 file. PyTorch unpickles parts of it, so the file can run code."""
    import zipfile  # Every program imports this module, and few need that one.

    try:
        zipfile.ZipFile(file := io.BytesIO(data)).close()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise FileError("is truncated or damaged; download or export it again") from None
    file.seek(0)
    torch, logger = _torch(), logging.getLogger("torch.export")
    causes: list[BaseException] = []

    # PyTorch logs the real fault, tries an older format, and raises that one's error.
    def withhold(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            causes.append(record.exc_info[1])
        return False

    logger.addFilter(withhold)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.export.load(file)
    except Exception as error:
        raise FileError(
            f"PyTorch cannot load it ({_cause([*causes, error][0])}); import the packages that "
            "define its types and operators first, or export it again"
        ) from error
    finally:
        logger.removeFilter(withhold)


def as_onnx(program: Any) -> tuple[bytes, dict[str, Array]]:
    """An ONNX file's bytes and its external data, which is a copy of the weights as they are."""
    torch = _torch()
    try:
        with _quiet():
            exported = torch.onnx.export(
                program, output_names=_output_names(program), opset_version=_OPSET, verbose=False
            )
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot export it to ONNX: {_cause(error)}") from error
    signature = exported.exported_program.graph_signature
    # The exporter leaves such changes out.
    if changed := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise UnsupportedError(
            f"the program changes its own {changed[0]!r} as it runs; call eval() before exporting "
            "it, or make that tensor an input and an output"
        )
    _restore_input_names(exported.model.graph, program.graph_signature.user_inputs)
    exported.model.metadata_props[RANGES] = json.dumps(list(_ranges(program)))
    weights = _detach_weights(exported.model)
    return exported.model_proto.SerializeToString(), weights


def _torch() -> Any:
    try:
        import onnxscript  # noqa: F401
        import torch
    except ImportError as error:
        raise UnavailableError(
            f"models from PyTorch need {error.name}; install graphir[torch]"
        ) from None
    return torch


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """PyTorch's exporter warns of its own internals."""
    loggers = [
        logging.getLogger(name) for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")
    ]
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def _cause(error: BaseException) -> str:
    """PyTorch wraps the cause in pages of advice on reporting it."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _output_names(program: Any) -> list[str] | None:
    """The keys, if the program gives a dict of tensors, as Hugging Face's models do."""
    spec, signature = program.call_spec.out_spec, program.graph_signature
    keys = spec.context if isinstance(spec.context, list) else []
    taken = {*signature.user_inputs, *program.state_dict}
    names = [key for key in keys if isinstance(key, str) and key not in taken]
    is_flat = len(names) == len(keys) == spec.num_leaves
    return names if is_flat and all(isinstance(y, str) for y in signature.user_outputs) else None


def _restore_input_names(graph: Any, names: Sequence[Any]) -> None:
    """If an input is returned, the exporter gives its name to the output."""
    for x in graph.inputs:
        if x.name not in names and (name := x.name.removesuffix("_orig")) in names:
            for y in graph.outputs:
                y.name = f"{name}_out" if y.name == name else y.name
            x.name = name


def _ranges(program: Any) -> Iterator[tuple[str, int, int, int | None]]:
    """Outside them, the program may have taken another branch than it did when it was traced."""
    inputs = program.graph_signature.user_inputs
    for node in program.graph.find_nodes(op="placeholder"):
        shape = getattr(node.meta.get("val"), "shape", ()) if node.name in inputs else ()
        for axis, size in enumerate(shape):
            if not isinstance(size, int) and (
                span := program.range_constraints.get(size.node.expr)
            ):
                # PyTorch traces as if no size were 0 or 1, but lets them in.
                least = int(span.lower) if span.lower > 2 else 0
                yield node.name, axis, least, int(span.upper) if span.upper.is_Integer else None


def _detach_weights(model: Any) -> dict[str, Array]:
    """Turns large weights into external data, and returns that by its names."""
    import onnx_ir

    files: dict[str, Array] = {}
    for name, value in model.graph.initializers.items():
        if (tensor := value.const_value).nbytes > _LARGEST_INLINE:
            files[location := f"weights/{len(files)}"] = np.frombuffer(tensor.tobytes(), np.uint8)
            value.const_value = onnx_ir.ExternalTensor(
                location, 0, tensor.nbytes, tensor.dtype, shape=tensor.shape, name=name
            )
    return files
