"""ONNX Runtime's answers, from a process of its own: some empty tensors make it abort."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache

import onnxruntime


class Judge:
    def __init__(self):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__])
        self._pool = ProcessPoolExecutor(1, self._context)

    def answers(self, model, calls):
        """For each call the outputs, or None if it has none."""
        content = model.SerializeToString()
        return [self._answer(content, inputs) for inputs in calls]

    def close(self):
        self._pool.shutdown()

    def _answer(self, content, inputs):
        try:
            return self._pool.submit(_run, content, inputs).result()
        except BrokenProcessPool:
            self._pool = ProcessPoolExecutor(1, self._context)
            return None


def _run(content, inputs):
    session = _session(content)
    try:
        return session.run(None, inputs)
    except Exception:
        return None


@lru_cache(maxsize=1)
def _session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(content, options)
