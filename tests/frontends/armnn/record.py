"""Writes answers.npz anew. Build ../shared/armnn/armnn_tool.cpp, and run

python -m tests.frontends.armnn.record PATH_OF_THE_TOOL
"""

import copy
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.frontends.armnn.cases import ANSWERS, CASES
from tests.frontends.armnn.writer import NUMPY_TYPES, base_of


def run_in_armnn(tool, model, inputs):
    """The bytes of each output. Both sides go in the order of their binding ids."""
    with tempfile.TemporaryDirectory() as folder:
        for number, data in enumerate(inputs):
            data.tofile(f"{folder}/in{number}.bin")
        subprocess.run([tool, "run", model, folder], check=True, stdout=subprocess.DEVNULL)
        return [path.read_bytes() for path in sorted(Path(folder).glob("out*.bin"))]


def sources(entry):
    return [slot["source"][0] for slot in base_of(entry)["inputs"]]


def parts(network):
    """Arm NN 20.08 reads back only files whose outputs all come from one layer."""
    for _, outputs in itertools.groupby(network.of_kind("Output"), key=sources):
        kept = [base_of(entry)["index"] for entry in outputs]
        for index in kept:
            kept += sources(network.layers[index])
        part, kept = copy.deepcopy(network), sorted(set(kept))
        part.layers = [part.layers[index] for index in kept]
        for base in map(base_of, part.layers):
            base["index"] = kept.index(base["index"])
            for slot in base["inputs"]:
                slot["source"] = kept.index(slot["source"][0]), slot["source"][1]
        yield part


def answers(tool, network):
    for part in parts(network):
        ports = ([base_of(x)["name"] for x in part.of_kind(kind)] for kind in ("Input", "Output"))
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(part.pack())
            results = run_in_armnn(tool, file.name, map(part.feeds.get, next(ports)))
        for name, data in zip(next(ports), results, strict=True):
            y = part.output_infos[name]
            yield name, np.frombuffer(data, NUMPY_TYPES[y["type"]]).reshape(y["shape"])


if __name__ == "__main__":
    recorded = {
        f"{name}/{output}": data
        for name, network in CASES.items()
        for output, data in answers(sys.argv[1], network())
    }
    np.savez_compressed(ANSWERS, **recorded)
