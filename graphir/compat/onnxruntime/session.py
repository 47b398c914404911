"""`InferenceSession`: a compiled graphir model, with ONNX Runtime's methods and exceptions."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import NDArray

import graphir as gi
from graphir.compat.onnxruntime import environment
from graphir.compat.onnxruntime.binding import IOBinding
from graphir.compat.onnxruntime.capi import onnxruntime_pybind11_state as errors
from graphir.compat.onnxruntime.description import ModelMetadata, NodeArg, node_arg
from graphir.compat.onnxruntime.environment import CPU
from graphir.compat.onnxruntime.options import (
    DATA_FOLDER,
    Edits,
    Providers,
    RunOptions,
    SessionOptions,
    check_providers,
)
from graphir.compat.onnxruntime.profiling import Trace
from graphir.compat.onnxruntime.values import OrtValue, type_string

if TYPE_CHECKING:
    import onnx

_LOAD_ERRORS = {gi.FileError: errors.InvalidProtobuf, gi.GraphError: errors.InvalidGraph}
_RUN_ERRORS = {gi.InputError: errors.InvalidArgument, gi.BackendError: errors.RuntimeException}


class InferenceSession:
    """Many threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not a {type(path_or_bytes).__name__}")
        check_providers(providers, provider_options)
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        # Not ONNX Runtime's promise, but optimum and others read it.
        self._model_path = source if isinstance(source, str) else None
        self._options = options = sess_options or SessionOptions()
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._model = _compile(source, options)
        tensors = {n: x for n, x in self._model.inputs.items() if n not in self._model.sequences}
        self._types = {name: info.dtype.numpy for name, info in tensors.items()}
        self._scalars = [name for name, info in self._model.inputs.items() if not info.shape]
        self._output_names = list(self._model.outputs)
        lasting = source if isinstance(source, bytes) else str(Path(source).absolute())
        self._header = functools.cache(functools.partial(_header, lasting))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        return self._run(output_names, input_feed, run_options, None)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [*map(OrtValue, self.run(output_names, input_dict_ort_values, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback` on another thread, with the outputs, `user_data` and any error."""

        def work(feeds: Mapping[str, Any]) -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except gi.GraphirError as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        self._check_complete(input_feed)
        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("the binding belongs to another session")
        iobinding._run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        from graphir.compat.onnxruntime.protos import inputs_of

        return inputs_of(self._header())

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model.metadata, self._header)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is only one provider."""

    def enable_fallback(self) -> None:
        """There is only one provider."""

    def end_profiling(self) -> str:
        trace, self._trace = self._trace, None
        return trace.write() if trace else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._trace.start_time_ns if self._trace else 0

    def _described(self, infos: Mapping[str, gi.TensorInfo]) -> list[NodeArg]:
        return [node_arg(self._model, name, info) for name, info in infos.items()]

    def _run(
        self,
        names: Sequence[str] | None,
        given: Mapping[str, Any],
        run_options: RunOptions | None,
        out: Mapping[str, NDArray[Any]] | None,
    ) -> list[NDArray[Any]]:
        started = time.perf_counter() if self._trace else 0
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the run options' terminate flag is set")
        feeds, names = self._feeds(given), names or self._output_names
        for name in names:
            if name not in self._model.outputs:
                raise errors.InvalidArgument(
                    f"there is no output {name!r}; the model gives {self._output_names}"
                )
        try:
            is_all = len({*names}) == len(self._output_names)
            results = self._model.run(feeds, out, outputs=None if is_all else list(names))
        except gi.GraphirError as error:
            self._check_complete(given)
            raise _translated(error, _RUN_ERRORS) from error
        if trace := self._trace:
            trace.add_run(started)
        return [results[name] for name in names]

    def _feeds(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Arrays must have the model's own type, while lists are converted to it."""
        feeds = dict(given)
        for name, dtype in self._types.items():
            if isinstance(x := feeds.get(name), OrtValue):
                x = feeds[name] = x.numpy()
            if isinstance(x, np.ndarray) and x.dtype != dtype:
                raise errors.InvalidArgument(
                    f"input {name!r} is {type_string(x.dtype)}, but the model takes "
                    f"{type_string(dtype)}; pass x.astype(np.{dtype})"
                )
            if isinstance(x, list):
                feeds[name] = _from_list(name, x, dtype)
        # ONNX Runtime does not check the rank of a scalar, and programs rely on it.
        for name in self._scalars:
            if isinstance(x := feeds.get(name), np.ndarray) and x.size == 1:
                feeds[name] = x.reshape(())
        return feeds

    def _check_complete(self, given: Mapping[str, Any]) -> None:
        if missing := [name for name in self._model.inputs if name not in given]:
            raise ValueError(f"the inputs {missing} are missing; only {list(given)} were fed")


def _compile(source: str | bytes, options: SessionOptions) -> gi.Model:
    if isinstance(source, str) and not Path(source).exists():
        raise errors.NoSuchFile(f"{source}: no such file; check the path")
    model: str | bytes | onnx.ModelProto = source
    data_folder, saved_at = options._entries.get(DATA_FOLDER, ""), options.optimized_model_filepath
    edits = attrs.evolve(options._edits, seed=environment.seed)
    if data_folder or saved_at or edits != Edits():
        from graphir.compat.onnxruntime import protos

        model = protos.edited(source, edits, data_folder)
        if saved_at:
            protos.write(model, Path(saved_at))
    try:
        return gi.compile(model, threads=max(options.intra_op_num_threads, 0) or None)
    except gi.GraphirError as error:
        raise _translated(error, _LOAD_ERRORS) from error


def _header(source: str | bytes) -> onnx.ModelProto:
    from graphir.compat.onnxruntime.protos import header

    return header(source)


def _from_list(name: str, numbers: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        return np.array(numbers, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise errors.InvalidArgument(f"input {name!r} is no array of {dtype}: {error}") from None


def _translated(
    error: gi.GraphirError, kinds: Mapping[type[gi.GraphirError], type[gi.GraphirError]]
) -> gi.GraphirError:
    kind = next((theirs for ours, theirs in kinds.items() if isinstance(error, ours)), errors.Fail)
    return kind(str(error))
