"""SmolLM2-135M as each engine reads it. The ONNX files are given; llama.cpp's are written here."""

import ctypes
import json
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401 (teaches numpy the checkpoint's type)
import numpy as np

from benchmarks.decoders.engines import quiet_llama
from benchmarks.files import FOLDER, fetch

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARAMETERS = 134_479_872
"""In the products, which a step reads once each."""
CACHE_BYTES_PER_TOKEN = 30 * 2 * 3 * 64 * 4


class Kind(NamedTuple):
    """A type of weights."""

    files: list[str]
    gguf: str
    bytes_per_weight: float
    """In graphir's memory. The float32 weights and the scales are exactly bfloat16."""


KINDS = {
    "float32": Kind(["smollm2-optimum/model.onnx", "smollm2-genai-fp32/model.onnx"], "F32", 2),
    "int8": Kind(["smollm2-optimum/model_int8.onnx"], "Q8_0", 1),
    "int4": Kind(
        ["smollm2-optimum/model_q4.onnx", "smollm2-genai-int4/model.onnx"], "Q4_0", 9 / 16
    ),
}


def gguf_file(kind: str) -> Path:
    """With every matrix in that type, as in the ONNX files."""
    path = FOLDER / f"smollm2-{kind}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "F32":
            _write_floats(partial)
        else:
            llama = quiet_llama()
            settings = llama.llama_model_quantize_default_params()
            settings.ftype, settings.pure = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}"), True
            source = bytes(gguf_file("F32"))
            if llama.llama_model_quantize(source, bytes(partial), ctypes.byref(settings)):
                raise RuntimeError(f"llama.cpp could not write {path}")
        partial.replace(path)
    return path


def _write_floats(path: Path) -> None:
    import gguf
    from safetensors.numpy import load_file

    config = json.loads(fetch(REPOSITORY, "config.json").read_text())
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    head_size = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weights in load_file(fetch(REPOSITORY, "model.safetensors")).items():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring features, and the checkpoint a head's two halves.
            halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
