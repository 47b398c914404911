"""The benchmark's own model files, each written or fetched on first use."""

import os
from pathlib import Path

import onnx

from benchmarks.architectures import Architecture, resnet18, resnet50
from benchmarks.network import Network
from graphir.tensor import Array

FOLDER = Path(__file__).resolve().parents[1] / "build" / "models"
CHECKPOINTS: dict[Architecture, str] = {
    resnet18: "timm/resnet18.a1_in1k",
    resnet50: "timm/resnet50.a1_in1k",
}
MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_FILES = {"minilm": "onnx/model.onnx", "minilm_quantized": "onnx/model_quantized.onnx"}
MINILM_SHAPES = [(1, 16), (1, 128), (8, 128)]


def build(architecture: Architecture, trained: dict[str, Array] | None = None) -> onnx.ModelProto:
    net = Network(trained)
    return net.finish(*architecture(net))


def file_name(architecture: Architecture) -> str:
    return f"{architecture.__name__}.onnx"


def model_file(architecture: Architecture) -> Path:
    """The network's file, with trained weights where there is a checkpoint."""
    path = FOLDER / file_name(architecture)
    if not path.exists():
        checkpoint = CHECKPOINTS.get(architecture)
        model = build(architecture, _download(checkpoint) if checkpoint else None)
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        partial.write_bytes(model.SerializeToString())
        partial.replace(path)
    return path


def fetch(repository: str, name: str) -> Path:
    """A file of the Hugging Face hub, from its local cache if it is there."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))


def _download(checkpoint: str) -> dict[str, Array]:
    from safetensors.numpy import load_file

    return dict(load_file(fetch(checkpoint, "model.safetensors")))
