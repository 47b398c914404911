"""Each engine as one conversation. A module is imported only by the engine that needs it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Array: TypeAlias = npt.NDArray[Any]
CAPACITY = 2304
"""Tokens that an engine with a cache of fixed size makes room for."""


class Engine(Protocol):
    length: int

    def feed(self, ids: Array) -> Array:
        """Computes the logits of all the tokens, and returns at least the last row."""

    def truncate(self, length: int) -> None: ...


def _config(path: Path) -> dict[str, Any]:
    if (genai := path.with_name("genai_config.json")).exists():
        decoder = json.loads(genai.read_text())["model"]["decoder"]
        return {**decoder, "head_dim": decoder["head_size"]}
    return dict(json.loads(path.with_name("config.json").read_text()))


def _token_feeds(ids: Array, length: int, names: list[str]) -> dict[str, Array]:
    feeds = {"input_ids": ids[None], "attention_mask": np.ones((1, length + len(ids)), np.int64)}
    if "position_ids" in names:
        feeds["position_ids"] = np.arange(length, length + len(ids))[None]
    return feeds


class Stream:
    """graphir, with the cache in place."""

    def __init__(self, path: Path, threads: int) -> None:
        import graphir as gi

        model = gi.compile(path, threads=threads)
        self._stream, self._names, self.length = model.stream(), list(model.inputs), 0

    def feed(self, ids: Array) -> Array:
        logits: Array = self._stream.run(_token_feeds(ids, self.length, self._names))["logits"]
        self.length += len(ids)
        return logits.reshape(len(ids), -1)

    def truncate(self, length: int) -> None:
        self._stream.truncate(length)
        self.length = length


class _FedBack:
    """An engine whose caller feeds `present` back."""

    def __init__(self, path: Path, names: list[str]) -> None:
        config, self._names, self.length = _config(path), names, 0
        empty = np.zeros((1, config["num_key_value_heads"], 0, config["head_dim"]), np.float32)
        self._past = {name: empty for name in names if name.startswith("past_key_values")}
        self.outputs = ["logits", *(n.replace("past_key_values", "present") for n in self._past)]

    def run(self, feeds: dict[str, Array]) -> list[Array]:
        raise NotImplementedError

    def feed(self, ids: Array) -> Array:
        logits, *present = self.run(_token_feeds(ids, self.length, self._names) | self._past)
        self._past = dict(zip(self._past, present, strict=True))
        self.length += len(ids)
        return logits.reshape(len(ids), -1)

    def truncate(self, length: int) -> None:
        self._past = {name: past[:, :, :length].copy() for name, past in self._past.items()}
        self.length = length


class PlainRun(_FedBack):
    """graphir's `model.run`."""

    def __init__(self, path: Path, threads: int) -> None:
        import graphir as gi

        self._model = gi.compile(path, threads=threads)
        super().__init__(path, list(self._model.inputs))

    def run(self, feeds: dict[str, Array]) -> list[Array]:
        results = self._model.run(feeds)
        return [results[name] for name in self.outputs]


class OnnxRuntime(_FedBack):
    def __init__(self, path: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        super().__init__(path, [x.name for x in self._session.get_inputs()])

    def run(self, feeds: dict[str, Array]) -> list[Array]:
        return list(self._session.run(self.outputs, feeds))


class GenAi:
    def __init__(self, path: Path, threads: int) -> None:
        import onnxruntime_genai as genai

        genai.disable_telemetry_events()
        config = genai.Config(str(path.parent))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self._model = genai.Model(config)
        parameters = genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=CAPACITY)
        self._generator, self.length = genai.Generator(self._model, parameters), 0

    def feed(self, ids: Array) -> Array:
        self._generator.append_tokens(ids.astype(np.int32))
        self.length += len(ids)
        return np.asarray(self._generator.get_logits()[0])

    def truncate(self, length: int) -> None:
        self._generator.rewind_to(length)
        self.length = length


class LlamaCpp:
    """Through the C interface, so that no sampling or copying of logits is timed.

    It has a thread of its own: it shapes AMX's registers only once, and ONNX Runtime changes them.
    """

    def __init__(self, path: Path, threads: int, flash_attention: bool = False) -> None:
        self._llama = llama = quiet_llama()
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = CAPACITY, threads, threads
        settings.flash_attn_type = int(flash_attention)
        self._model, self._context = model, llama.llama_init_from_model(model, settings)
        self._words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self._batch, self.length = llama.llama_batch_init(CAPACITY, 0, 1), 0
        self._thread = ThreadPoolExecutor(1)

    def __del__(self) -> None:
        self._llama.llama_batch_free(self._batch)
        self._llama.llama_free(self._context)
        self._llama.llama_model_free(self._model)

    def feed(self, ids: Array) -> Array:
        batch = self._batch
        batch.n_tokens = len(ids)
        for at, token in enumerate(ids.tolist()):
            batch.token[at], batch.pos[at], batch.logits[at] = token, self.length + at, True
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, 0
        if status := self._thread.submit(self._llama.llama_decode, self._context, batch).result():
            raise RuntimeError(f"llama_decode gave {status}")
        self.length += len(ids)
        logits = self._llama.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (len(ids), self._words))

    def truncate(self, length: int) -> None:
        self._llama.llama_memory_seq_rm(self._llama.llama_get_memory(self._context), 0, length, -1)
        self.length = length


def quiet_llama() -> Any:
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp
