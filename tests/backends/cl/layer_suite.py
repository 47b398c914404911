"""Runs the layer cases on cl alone, many to a program, and compares them with ref.

It needs neither pytest nor data files: `python -m tests.backends.cl.layer_suite [PATTERN]`.
"""

import argparse
import re
import sys

import graphir as gi
from graphir.layers import Boundary
from graphir.layers.detection import Suppression
from graphir.reference.closeness import mismatch
from graphir.testing.guards import guarded
from graphir.testing.layer_cases import CASES
from graphir.tools import explain

NAMES = [name for name, case in CASES.items() if not isinstance(case.layer, Suppression)]
# The first case of each layer, and every seventh of the rest.
SAMPLE = sorted(
    {*NAMES[::7], *{type(CASES[name].layer): name for name in reversed(NAMES)}.values()},
    key=NAMES.index,
)
BATCH = 50


def side_by_side(names):
    """One graph that holds each case, and its inputs. Names start with their case's."""
    b, feeds = gi.GraphBuilder(), {}
    for name in names:
        graph, inputs = CASES[name]()
        feeds |= {f"{name} {key}": x for key, x in inputs.items()}
        values = {
            x: b.input(f"{name} {key}", x.shape, x.info.dtype, x.info.quantization)
            for key, x in graph.inputs.items()
        }
        (node,) = (node for node in graph if not isinstance(node.layer, Boundary))
        operands = (
            values[x] if x in values else b.constant(x.constant, x.info.dtype, x.info.quantization)
            for x in node.inputs
        )
        results = b.layer(node.layer, *operands, name=name)
        for index, y in enumerate(results if isinstance(results, tuple) else [results]):
            b.output(f"{name} y{index}", y)
    return b.build(), feeds


def has_float64():
    return "cl_khr_fp64" in gi.backends.get_backend("cl").queue.device.extensions


def needless_refusals(graph, exact):
    """A device without float64 may leave to ref what needs that type, and nothing else."""
    layers = explain(graph, backends=["cl", "ref"], passes=[], exact=exact).layers
    reasons = {layer.name: layer.refusals["cl"] for layer in layers if "cl" in layer.refusals}
    return [f"{name}: cl {why}" for name, why in reasons.items() if "float64" not in why]


def failures(names, exact):
    graph, feeds = side_by_side(names)
    backends, faults = [guarded(gi.backends.get_backend("cl"))], []
    if not has_float64():
        backends.append("ref")
        faults += needless_refusals(graph, exact)
    found = gi.compile(graph, backends, passes=[], exact=exact).run(feeds)
    wanted = gi.compile(graph, ["ref"], passes=[]).run(feeds)
    for name, y in graph.outputs.items():
        steps = int(y.info.quantization is not None and not exact)
        if fault := mismatch(found[name], wanted[name], steps=steps):
            faults.append(f"{name} ({exact=}): {fault}")
    return faults


def all_failures(names):
    """Quantized cases run twice: within a step of ref, and then with its very bits."""
    quantized = [name for name in names if any(q for _, q in CASES[name].tensors())]
    return failures(names, exact=False) + (failures(quantized, exact=True) if quantized else [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--every", type=int, default=1, help="run only each n-th case")
    arguments = parser.parse_args()
    names = [name for name in NAMES if re.search(arguments.pattern, name)][:: arguments.every]
    failed = 0
    for start in range(0, len(names), BATCH):
        for fault in all_failures(names[start : start + BATCH]):
            print(fault, flush=True)
            failed += 1
    if not has_float64():
        print("This device has no float64, so ref ran the layers that need it.")
    print(f"{len(names)} cases, {failed} failures")
    return 1 if failed or not names else 0


if __name__ == "__main__":
    sys.exit(main())
