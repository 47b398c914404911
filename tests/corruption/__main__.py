"""Damages models by seed, then loads, compiles and runs each. Fails unless all end cleanly.

    python -m tests.corruption --count 2000 ../shared/models/*/*.{onnx,tflite}

Each model is damaged both as it is and as a .gir file. Without models, it takes its own.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import graphir as gi
from graphir.tools.samples import made_up
from tests.corruption.capped import CLEAN_ENDS, ending
from tests.corruption.damage import damaged
from tests.corruption.seeds import as_gir, write_seeds


def use(path, threads):
    with gi.compile(gi.load(path), threads=threads) as model:
        model.run(made_up(model.inputs))


def main(folder, models, first, count):
    models = models or write_seeds(folder)
    for path in models:
        use(path, threads=2)  # Its kernels stay loaded for the children.
    forms = [(path, path, as_gir(path, folder)) for path in models]
    ends = Counter()
    for seed in range(first, first + count):
        rng = random.Random(seed)
        original = rng.choice(rng.choice(forms))
        victim = folder / f"damaged{original.suffix}"
        victim.write_bytes(damaged(original.read_bytes(), rng))
        end = ending(use, victim, 1 + seed % 2)
        if end not in CLEAN_ENDS:
            print(f"seed {seed}, {original.name}: {end}", flush=True)
        ends[original.suffix, end if end in CLEAN_ENDS else "FAULT"] += 1
    for (suffix, end), number in sorted(ends.items()):
        print(f"{suffix:8} {end:14} {number:5}")
    return any(end not in CLEAN_ENDS for _, end in ends)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder), **vars(arguments)))
