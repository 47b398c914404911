"""PyTorch at its fastest on an NVIDIA GPU: float16, channels-last, and one CUDA graph."""

import copy
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch._inductor.config

from graphir.tensor import Array


def float32_result(module: Any, inputs: tuple[Any, ...]) -> Array:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    with torch.no_grad():
        result = copy.deepcopy(module).cuda()(*(x.cuda() for x in inputs))
    return np.asarray(result.cpu().numpy())


class TorchRunner:
    """Eager, or compiled with frozen weights. `capture` it before the first call."""

    def __init__(self, module: Any, inputs: tuple[Any, ...], compiled: bool) -> None:
        torch._inductor.config.freezing = True
        module = copy.deepcopy(module).cuda().half().to(memory_format=torch.channels_last)
        self._module = torch.compile(module) if compiled else module
        self._inputs = [
            x.cuda().half().contiguous(memory_format=torch.channels_last)
            if x.is_floating_point()
            else x.cuda()
            for x in inputs
        ]
        self._graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            self._result = self._module(*self._inputs)

    def capture(self) -> None:
        """cuDNN times its algorithms now, so the GPU should be idle."""
        torch.backends.cudnn.benchmark = True
        # Each thread keeps its own choices of algorithm, and this one has guessed already.
        with ThreadPoolExecutor(1) as fresh:
            fresh.submit(self._capture).result()

    def __call__(self) -> None:
        self._graph.replay()
        torch.cuda.synchronize()

    def result(self) -> Array:
        self()
        return np.asarray(self._result.float().cpu().numpy())

    def _capture(self) -> None:
        with torch.no_grad():
            for _ in range(3):
                self._module(*self._inputs)
            torch.cuda.synchronize()
            with torch.cuda.graph(self._graph):
                self._result = self._module(*self._inputs)


def description() -> str:
    cudnn = torch.backends.cudnn.version()
    return f"PyTorch {torch.__version__} with cuDNN {cudnn} on {torch.cuda.get_device_name()}"
