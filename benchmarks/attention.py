"""Attention alone, against ONNX Runtime: python -m benchmarks.attention [THREADS]

graphir runs the standard's operator. ONNX Runtime runs that and its own, and the faster counts.
"""

import statistics
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

import graphir as gi
from benchmarks.peers import Job, onnx_runtime
from benchmarks.timing import interleave
from graphir.tensor import Array, Shape

SECONDS = 3


class Case(NamedTuple):
    name: str
    batch: int
    heads: int
    queries: int
    keys: int
    depth: int
    group: int = 1
    causal: bool = False
    has_bias: bool = False


CASES = (
    Case("Whisper's encoder", 1, 6, 1500, 1500, 64),
    Case("Whisper's cross-attention, one query", 1, 6, 1, 1500, 64),
    Case("T5, with its position bias", 1, 8, 256, 256, 64, has_bias=True),
    Case("MiniLM, 8 sentences of 24", 8, 12, 24, 24, 32, has_bias=True),
    Case("SmolLM2, a prompt of 256", 1, 9, 256, 256, 64, group=3, causal=True),
    Case("SmolLM2, one query on 2,048", 1, 9, 1, 2048, 64, group=3),
    Case("Causal, 4,096 long", 1, 8, 4096, 4096, 16, causal=True),
)


def forms(case: Case) -> Iterator[tuple[str, list[Array | None], dict[str, Any]]]:
    """Operators for the case, with their inputs and attributes. The standard's is first."""
    rng = np.random.default_rng(0)

    def noise(shape: Shape) -> Array:
        return rng.standard_normal(shape, np.float32)

    shared = case.heads // case.group
    q = noise((case.batch, case.queries, case.heads * case.depth))
    k, v = (noise((case.batch, case.keys, shared * case.depth)) for _ in range(2))
    bias = noise((case.batch, case.heads, case.queries, case.keys)) if case.has_bias else None
    settings = {"q_num_heads": case.heads, "kv_num_heads": shared, "is_causal": case.causal}
    if case.queries == 1:
        # A cache comes as heads.
        heads = [np.stack(np.split(x, x.shape[2] // case.depth, 2), 1) for x in (q, k, v)]
        yield "Attention", [*heads], {}
        k, v = heads[1:]
    else:
        yield "Attention", [q, k, v, bias], settings
    if case.group == 1:
        settings = {"num_heads": case.heads, "unidirectional": case.causal}
        yield "com.microsoft.MultiHeadAttention", [q, k, v, None, None, bias], settings
    elif case.causal:
        lengths = np.full(case.batch, case.keys - 1, np.int32), np.array(case.keys, np.int32)
        settings = {"num_heads": case.heads, "kv_num_heads": shared}
        yield "com.microsoft.GroupQueryAttention", [q, k, v, None, None, *lengths], settings


def write(
    path: Path, operator: str, inputs: list[Array | None], settings: Mapping[str, Any]
) -> dict[str, Array]:
    """Saves the model, and returns its feeds."""
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
    domain, _, name = operator.rpartition(".")
    outputs = ["y", "k", "v"] if name == "GroupQueryAttention" else ["y"]
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for n, x in feeds.items()
    ]
    node = helper.make_node(name, names, outputs, domain=domain, **settings)
    result = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "attention", ports, [result])
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return feeds


def race(case: Case, folder: Path, threads: int) -> str:
    calls: dict[str, Any] = {}
    for operator, inputs, settings in forms(case):
        feeds = write(path := folder / f"{operator}.onnx", operator, inputs, settings)
        if not calls:
            model = gi.compile(path.read_bytes(), ["cpu_simd"], threads=threads)
            calls["graphir"] = partial(model.run, feeds)
        calls[operator] = onnx_runtime(Job(path, feeds, ["y"], threads))
    np.testing.assert_allclose(calls["graphir"]()["y"], calls["Attention"]()[0], atol=1e-4)
    ours, *theirs = map(statistics.median, interleave(calls, SECONDS, least_rounds=3).values())
    scores = case.batch * case.heads * case.queries * case.keys / (1 + case.causal)
    figures = (
        ours * 1e3,
        min(theirs) * 1e3,
        min(theirs) / ours,
        4 * scores * case.depth / ours / 1e9,
    )
    return "| {} | {:.3f} | {:.3f} | {:.2f} | {:.0f} |".format(case.name, *figures)


def main() -> None:
    threads = int(sys.argv[1]) if sys.argv[1:] else 1
    print("| Case | graphir, ms | ONNX Runtime, ms | Ratio | GFLOP/s |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            print(race(case, Path(folder), threads), flush=True)


if __name__ == "__main__":
    main()
