"""What a backend is made of. `docs/backends.md` shows how to write one."""

from graphir.backends.base import (
    Backend,
    HandBack,
    Handles,
    Options,
    Partition,
    QueueDescriptor,
    Step,
    Workload,
)
from graphir.backends.handles import HOST_MEMORY, TensorHandle, TensorHandleFactory
from graphir.backends.inspection import Inspection, Region, Span
from graphir.backends.registry import available_backends, get_backend

__all__ = [
    "HOST_MEMORY",
    "Backend",
    "HandBack",
    "Handles",
    "Inspection",
    "Options",
    "Partition",
    "QueueDescriptor",
    "Region",
    "Span",
    "Step",
    "TensorHandle",
    "TensorHandleFactory",
    "Workload",
    "available_backends",
    "get_backend",
]
