"""One measured process of `startup`: from its first import to its first answer.

It is run as a script, so that it imports nothing before the clock starts, and can be pointed at
another checkout of graphir. It prints its seconds and its peak memory, then waits for its input
to close.
"""

import json
import resource
import sys
import time
from typing import Any

THREADS = 2


def _graphir(path: str, feeds: dict[str, Any]) -> object:
    import graphir

    (model := graphir.compile(path, threads=THREADS)).run(feeds)
    return model


def _onnxruntime(path: str, feeds: dict[str, Any]) -> object:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    session.run(None, feeds)
    return session


def _litert(path: str, feeds: dict[str, Any]) -> object:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=THREADS)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], feeds[port["name"]])
    interpreter.invoke()
    interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    return interpreter


def _peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from that of the parent, which may be the larger.
    with open("/proc/self/status") as status:  # noqa: PTH123 (pathlib would be on the clock)
        return 1024 * int(status.read().split("VmHWM:")[1].split()[0])


def main() -> None:
    runtime, path, inputs = sys.argv[1:]
    start = time.perf_counter()
    import numpy as np

    feeds = {name: np.ones(shape, dtype) for name, (shape, dtype) in json.loads(inputs).items()}
    model = {"graphir": _graphir, "onnxruntime": _onnxruntime, "litert": _litert}[runtime](
        path, feeds
    )
    seconds, peak = time.perf_counter() - start, _peak_bytes()
    print(json.dumps([seconds, peak]), flush=True)
    sys.stdin.read()
    del model


if __name__ == "__main__":
    main()
