"""Quantizes ResNet-18, ResNet-50 and MiniLM beside ONNX Runtime's quantizer, on the same samples.

    python -m benchmarks.quantizer ../shared/models/inputs [resnet18 resnet50 minilm]

The folder holds photos. Errors are measured on other samples than those of the calibration, and
the last photo is kept out of it altogether.
"""

import argparse
import logging
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, TypeAlias

import numpy as np
import onnx
from PIL import Image

import graphir as gi
from benchmarks import peers
from benchmarks.architectures import resnet18, resnet50
from benchmarks.files import MINILM, MINILM_FILES, fetch, model_file
from benchmarks.timing import interleave
from graphir.display.text import duration, memory, table
from graphir.tensor import Array
from graphir.tools.distance import rms_error

Sample: TypeAlias = dict[str, Array]

SAMPLES, TOKENS, SIDE = 32, 64, 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def crops(photos: Sequence[Path], seed: int) -> Iterator[Sample]:
    rng = np.random.default_rng(seed)
    for number in range(SAMPLES):
        photo = Image.open(photos[number % len(photos)]).convert("RGB")
        side = rng.uniform(0.4, 1) * min(photo.size)
        left, top = (rng.uniform(0, size - side) for size in photo.size)
        pixels = np.asarray(photo.resize((SIDE, SIDE), box=(left, top, left + side, top + side)))
        x = (pixels[:, :: rng.choice((1, -1))] / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
        yield {"input": np.ascontiguousarray(x.transpose(2, 0, 1)[None], np.float32)}


def passages(half: int) -> Iterator[Sample]:
    """From every other topic of Python's own manual."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(fetch(MINILM, "tokenizer.json")))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.no_padding()
    texts = [text for _, text in sorted(topics.items()) if len(text.split()) > TOKENS]
    for text in texts[half::2][:SAMPLES]:
        encoded = tokenizer.encode(" ".join(re.findall(r"[\w,.']+", text)))
        yield {
            "input_ids": np.array([encoded.ids]),
            "attention_mask": np.array([encoded.attention_mask]),
            "token_type_ids": np.array([encoded.type_ids]),
        }


def by_onnx_runtime(path: Path, samples: list[Sample], folder: Path) -> Iterator[tuple[str, Path]]:
    """Its quantizer's best settings: prepared, by channel, and in a transformer products alone."""
    from onnxruntime import quantization as ort

    logging.disable(logging.WARNING)
    is_text = "input_ids" in samples[0]
    prepared, target = folder / "prepared.onnx", folder / "peer.onnx"
    # Scales by channel need this version.
    onnx.save(onnx.version_converter.convert_version(onnx.load(path), 17), target)
    ort.quant_pre_process(target, prepared, skip_symbolic_shape=True)
    for method in ("MinMax", "Percentile"):
        feeds = iter(samples)
        with redirect_stdout(None):
            ort.quantize_static(
                prepared,
                target,
                type("Reader", (), {"get_next": staticmethod(partial(next, feeds, None))})(),
                per_channel=True,
                activation_type=ort.QuantType.QUInt8,
                op_types_to_quantize=["MatMul"] if is_text else None,
                calibrate_method=ort.CalibrationMethod[method],
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
            )
        yield f"ONNX Runtime, {method}", target
    if is_text:
        ort.quantize_dynamic(prepared, target, per_channel=True)
        yield "ONNX Runtime, dynamic", target


def on_onnx_runtime(path: Path, output: str, threads: int) -> Callable[[Sample], Any]:
    feeds: Sample = {}
    call = peers.onnx_runtime(peers.Job(path, feeds, [output], threads))

    def run(sample: Sample) -> Array:
        feeds.update(sample)
        return call()[0]

    return run


def race(path: Path, samples: list[Sample], unseen: list[Sample], threads: int) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        graph = gi.load(path, {name: x.shape for name, x in samples[0].items()})
        (output,), start = graph.outputs, time.perf_counter()
        small = gi.quantize(graph, samples)
        print(f"gi.quantize took {duration(time.perf_counter() - start)}")
        gi.save(small, saved := Path(folder, "small.gir"))
        runs: dict[str, Callable[[Sample], Any]] = {}
        sizes = {}
        for name, file in ("graphir, float32", path), ("graphir", saved):
            model = gi.compile(graph if file is path else file, threads=threads)
            runs[name] = partial(lambda model, sample: model.run(sample)[output], model)
            sizes[name] = file.stat().st_size
        for name, file in by_onnx_runtime(path, samples, Path(folder)):
            runs[name], sizes[name] = on_onnx_runtime(file, output, threads), file.stat().st_size
    exact = np.array([*map(on_onnx_runtime(path, output, threads), unseen)])
    times = interleave({name: partial(run, unseen[0]) for name, run in runs.items()}, 3, 5)
    rows = []
    for name, run in runs.items():
        error = rms_error(np.array([*map(run, unseen)]), exact)
        gain = statistics.median(np.divide(times["graphir, float32"], times[name]))
        seconds = duration(statistics.median(times[name]))
        rows.append([name, f"{error:.2%}", memory(sizes[name]), seconds, f"{gain:.2f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="*", default=["resnet18", "resnet50", "minilm"])
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    photos = sorted(p for p in arguments.photos.iterdir() if p.suffix in (".png", ".jpg", ".jpeg"))
    for name in arguments.models:
        if name == "minilm":
            path, sets = fetch(MINILM, MINILM_FILES[name]), (passages(0), passages(1))
        else:
            path = model_file({"resnet18": resnet18, "resnet50": resnet50}[name])
            sets = crops(photos[:-1] or photos, seed=0), crops(photos, seed=1)
        rows = race(path, list(sets[0]), list(sets[1]), arguments.threads)
        print(*table([name, ">Error", ">File", ">Time", ">Speed"], rows), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
