"""numpy kernels, written to be read: the definition of each layer."""

from graphir.backends.ref.backend import RefBackend

__all__ = ["RefBackend"]
