"""Fuzzes a loader with atheris. Further arguments go to libFuzzer.

python -m tests.corruption.fuzz {onnx,tflite,armnn,gir} -max_total_time=300
"""

import contextlib
import json
import random
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

# Protobuf's and onnx's own code stay as they are: only graphir's branches guide the search.
with atheris.instrument_imports(include=["graphir"]):
    import graphir as gi
    from graphir.frontends.gir import container
    from tests.corruption.capped import cap_memory
    from tests.corruption.damage import damaged
    from tests.corruption.seeds import as_gir, write_layer_seeds, write_seeds


def load(data, path):
    path.unlink(missing_ok=True)  # The last one may still be mapped.
    path.write_bytes(data)
    with contextlib.suppress(gi.GraphirError):
        gi.load(path)


def mutated(data, most, seed):
    """Half of the changes are libFuzzer's own, and half are aimed at fields."""
    rng = random.Random(seed)
    # Either may fail on a file that is too damaged already.
    with contextlib.suppress(Exception):
        if rng.random() < 0.5:
            return damaged(data, rng)[:most]
        if data.startswith(container.MAGIC) and rng.random() < 0.9:
            return mutated_description(data)[:most]
    return atheris.Mutate(data, most)


def mutated_description(data):
    """The checksums are made anew, so that the change reaches the parser."""
    description, arrays = container.unpack(memoryview(data))
    text = json.dumps(description).encode()
    description = json.loads(atheris.Mutate(text, 2 * len(text)))
    return b"".join(container.pack(description, [arrays]))


def main(folder, kind, *options):
    seeds = write_seeds(folder)
    if kind == "gir":
        seeds = [*(as_gir(path, folder) for path in seeds), *write_layer_seeds(folder)]
    listed = ",".join(str(path) for path in seeds if path.suffix == f".{kind}")
    cap_memory()
    warnings.simplefilter("error")
    arguments = [sys.argv[0], f"-seed_inputs={listed}", "-timeout=60", "-rss_limit_mb=0", *options]
    atheris.Setup(arguments, lambda data: load(data, folder / "model"), custom_mutator=mutated)
    atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:2] not in (["onnx"], ["tflite"], ["armnn"], ["gir"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
