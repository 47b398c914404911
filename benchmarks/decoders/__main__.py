"""`python -m benchmarks.decoders FOLDER`, where the folder holds the files in `files.KINDS`."""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.decoders import answers
from benchmarks.decoders.files import KINDS, Kind, gguf_file
from benchmarks.decoders.race import bandwidth, race

PARTS = ["speed", "answers", "memory"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["speed"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--passages", type=int, default=16, help="of 256 tokens, for perplexity")
    parser.add_argument("--long", action="store_true", help="also time steps with a long cache")
    options = parser.parse_args()
    kinds = [KINDS[name] for name in options.kinds]
    if "speed" in options.parts:
        print_speed(options, kinds)
    if "answers" in options.parts:
        _header("File", "Perplexity", "ONNX Runtime's", "Change", "Greedy tokens alike")
        for file in (file for kind in kinds for file in kind.files):
            _row(
                file, answers.compare(options.folder / file, max(options.threads), options.passages)
            )
    if "memory" in options.parts:
        print_memory(options.folder, kinds)


def print_speed(options: argparse.Namespace, kinds: list[Kind]) -> None:
    ids, ratios = answers.text_ids((options.folder / kinds[0].files[0]).parent), defaultdict(list)
    limits = {threads: bandwidth(threads) for threads in options.threads}
    print(*(f"{threads} thread(s) read {each / 1e9:.1f} GB/s." for threads, each in limits.items()))
    _header("Task", "File", "Threads", "ms", "Ratio", "Of the bandwidth", "Peers, ms")
    for threads, limit in limits.items():
        for kind in kinds:
            for each in race(options.folder, kind, threads, ids, options.rounds, options.long):
                share = f"{each.bytes_read / each.seconds / limit:.0%}" if each.bytes_read else ""
                peers = sorted(each.peers, key=each.peers.__getitem__)
                times = "; ".join(f"{name} {each.peers[name] * 1e3:.1f}" for name in peers)
                ours = f"{each.seconds * 1e3:.1f}", f"{each.ratio:.2f}"
                _row(each.task, each.file, str(threads), *ours, share, times)
                ratios[each.task].append(each.ratio)
    _header("Task", "Ratio, in geometric mean", "Lowest")
    for task, found in ratios.items():
        _row(task, f"{statistics.geometric_mean(found):.2f}", f"{min(found):.2f}")


def print_memory(folder: Path, kinds: list[Kind]) -> None:
    def megabytes(engine: str, path: Path) -> str:
        command = [sys.executable, "-m", "benchmarks.decoders.memory", engine, str(path)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    _header("File", "Resident MiB (peak)", "ONNX Runtime", "llama.cpp")
    for kind in kinds:
        llama = megabytes("LlamaCpp", gguf_file(kind.gguf))
        for file in kind.files:
            _row(
                file, *(megabytes(name, folder / file) for name in ("Stream", "OnnxRuntime")), llama
            )


def _header(*titles: str) -> None:
    print()
    _row(*titles)
    print("|---" * len(titles) + "|")


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
