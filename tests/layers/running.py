"""Runs graphs and single layers on ref, with no pass in between."""

import numpy as np

import graphir as gi


def run(graph, feeds):
    return list(gi.compile(graph, backends=["ref"], passes=[]).run(feeds).values())


def compute(layer, *arrays):
    """The layer's output, or a list of them, for plain arrays."""
    b = gi.GraphBuilder()
    feeds = {f"x{index}": np.asarray(array) for index, array in enumerate(arrays)}
    outputs = b.layer(layer, *(b.input(name, x.shape, x.dtype) for name, x in feeds.items()))
    for index, value in enumerate(outputs if isinstance(outputs, tuple) else [outputs]):
        b.output(f"y{index}", value)
    results = run(b.build(), feeds)
    return results if len(results) > 1 else results[0]
