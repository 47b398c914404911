"""Runs the benchmark's ONNX networks in PyTorch, with the calls that torchvision's models make."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

from graphir.tensor import Array

_OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv": lambda x, w, bias=None, *, strides, pads, dilations, group, **_: functional.conv2d(
        x, w, bias, strides, pads[:2], dilations, group
    ),
    "BatchNormalization": lambda x, scale, bias, mean, variance: functional.batch_norm(
        x, mean, variance, scale, bias
    ),
    "Relu": lambda x: x.relu_(),
    "Clip": functional.hardtanh_,
    "Add": lambda x, y: x + y,
    "MaxPool": lambda x, *, kernel_shape, strides, pads, **_: functional.max_pool2d(
        x, kernel_shape, strides, pads[:2]
    ),
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "Flatten": lambda x: x.flatten(1),
    "Gemm": lambda x, w, bias, **_: functional.linear(x, w, bias),
}


class TorchRunner:
    """cuDNN's fastest algorithms in one CUDA graph: float32 without TF32, or channels-last half."""

    def __init__(self, model: onnx.ModelProto, images: Array, precision: str) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        self._nodes, self._dtype = model.graph.node, getattr(torch, precision)
        self._tensors = {
            each.name: self._on_device(numpy_helper.to_array(each))
            for each in model.graph.initializer
        } | {model.graph.input[0].name: self._on_device(images)}
        self._graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            for _ in range(3):
                self._forward()
            torch.cuda.synchronize()
            with torch.cuda.graph(self._graph):
                self._result = self._forward()

    def __call__(self) -> None:
        self._graph.replay()
        torch.cuda.synchronize()

    def result(self) -> Array:
        self()
        return np.asarray(self._result.float().cpu().numpy())

    def _on_device(self, array: Array) -> Any:
        if not array.ndim:
            return float(array)
        tensor = torch.tensor(array).to("cuda", self._dtype)
        if array.ndim == 4 and self._dtype is torch.float16:
            return tensor.contiguous(memory_format=torch.channels_last)
        return tensor

    def _forward(self) -> Any:
        tensors = dict(self._tensors)
        for node in self._nodes:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            inputs = (tensors[name] for name in node.input)
            tensors[node.output[0]] = _OPERATORS[node.op_type](*inputs, **attributes)
        return tensors[self._nodes[-1].output[0]]


def description() -> str:
    cudnn = torch.backends.cudnn.version()
    return f"PyTorch {torch.__version__} with cuDNN {cudnn} on {torch.cuda.get_device_name()}"
