"""The backend that runs each layer as `graphir.reference` defines it."""

from graphir.backends.ref.backend import RefBackend as RefBackend
