"""Races whole packages on ONNX Runtime and, after `graphir.compat.install()`, on graphir.

    pip install magika rapidocr fastembed piper-tts
    python -m benchmarks.packages [--threads N] [--rounds N] [PACKAGE ...]

Each runtime has a process of its own, and they take turns. No input is used twice, and the time is
that of the package's whole call, with the work that it does outside its models.
"""

import argparse
import multiprocessing
import os
import pydoc_data.topics
import random
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Job: TypeAlias = Callable[[random.Random], Callable[[], Any]]
"""Draws an input, and returns the call that is timed."""

WARM_UP_ROUNDS = 3
# Longer than either runtime's idle threads spin.
PAUSE_SECONDS = 0.1

_job: Job


def _text(rng: random.Random, least: int, most: int) -> str:
    """Some words in a row from Python's own manual."""
    words = re.findall(r"\b[A-Za-z]+\b", pydoc_data.topics.topics["specialnames"])
    start = rng.randrange(len(words) - most)
    return " ".join(words[start : start + rng.randint(least, most)])


def magika() -> Job:
    from magika import Magika

    detector, files = Magika(), sorted(Path(np.__file__).parent.rglob("*.*"))

    def draw(rng: random.Random) -> Callable[[], Any]:
        paths = rng.sample(files, rng.randint(1, 16))
        return lambda: [result.output.label.value for result in detector.identify_paths(paths)]

    return draw


def rapidocr() -> Job:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    reader = RapidOCR(params={"Global.log_level": "error"})

    def draw(rng: random.Random) -> Callable[[], Any]:
        page = Image.new("RGB", (rng.randint(700, 1100), rng.randint(500, 800)), "white")
        for top in range(30, page.height - 60, 90):
            ImageDraw.Draw(page).text((30, top), _text(rng, 2, 6), "black", font_size=28)
        return lambda: list(reader(np.asarray(page)).txts)

    return draw


def fastembed() -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    embedder = TextEmbedding(name)

    def draw(rng: random.Random) -> Callable[[], Any]:
        texts = [_text(rng, 5, 100) for _ in range(rng.randint(1, 8))]
        return lambda: np.stack(list(embedder.embed(texts)))

    return draw


def piper() -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    paths = (hf_hub_download("rhasspy/piper-voices", name) for name in (file, f"{file}.json"))
    voice, noiseless = PiperVoice.load(*paths), SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def draw(rng: random.Random) -> Callable[[], Any]:
        text = _text(rng, 5, 25)
        return lambda: np.hstack([x.audio_float_array for x in voice.synthesize(text, noiseless)])

    return draw


PACKAGES = {job.__name__: job for job in (magika, rapidocr, fastembed, piper)}


def _start(package: str, on_graphir: bool, threads: int) -> None:
    global _job
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if on_graphir:
        import graphir.compat

        graphir.compat.install()
    import onnxruntime

    create = onnxruntime.InferenceSession.__init__

    # Left alone, the two count the cores differently.
    def with_threads(self: Any, model: Any, sess_options: Any = None, **others: Any) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        create(self, model, options, **others)

    onnxruntime.InferenceSession.__init__ = with_threads
    _job = PACKAGES[package]()


def _turn(seed: int) -> tuple[float, Any]:
    call = _job(random.Random(seed))
    started = time.perf_counter()
    answer = call()
    return time.perf_counter() - started, answer


def agree(ours: Any, theirs: Any) -> bool:
    """Texts are equal, and arrays are within a hundredth of their range."""
    if not isinstance(theirs, np.ndarray):
        return bool(ours == theirs)
    return bool(ours.shape == theirs.shape and abs(ours - theirs).max() <= abs(theirs).max() / 100)


def race(package: str, threads: int, rounds: int) -> float:
    """Prints the package's row, and returns how many times as fast it is on graphir."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as theirs, ProcessPoolExecutor(1, context) as ours:
        for side in theirs, ours:
            side.submit(_start, package, side is ours, threads).result()
        seconds: dict[ProcessPoolExecutor, list[float]] = {theirs: [], ours: []}
        agreed = 0
        for seed in range(WARM_UP_ROUNDS + rounds):
            answers = {}
            for side in (theirs, ours) if seed % 2 else (ours, theirs):
                time.sleep(PAUSE_SECONDS)
                taken, answers[side] = side.submit(_turn, seed).result()
                seconds[side].append(taken)
            agreed += agree(answers[ours], answers[theirs])
    peer, own = (1e3 * statistics.mean(seconds[side][WARM_UP_ROUNDS:]) for side in (theirs, ours))
    same = f"{agreed} of {WARM_UP_ROUNDS + rounds}"
    print(f"| {package} | {peer:.1f} | {own:.1f} | {peer / own:.2f} | {same} |", flush=True)
    return peer / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=list(PACKAGES), metavar="PACKAGE")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if unknown := set(args.packages) - PACKAGES.keys():
        parser.error(f"{unknown.pop()} is not one of {', '.join(PACKAGES)}")
    print("| Package | ONNX Runtime, ms | graphir, ms | Times as fast | Same answers |")
    print("|---|---|---|---|---|")
    ratios = [race(package, args.threads, args.rounds) for package in args.packages]
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main()
