"""OpenCL C for any device, through pyopencl. `docs/cl.md` is its manual."""

from graphir.backends.cl.backend import ClBackend

__all__ = ["ClBackend"]
