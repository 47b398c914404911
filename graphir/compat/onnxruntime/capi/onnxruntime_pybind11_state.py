"""ONNX Runtime's exceptions. Here they are GraphirErrors too."""

# ruff: noqa: N818 (the names are ONNX Runtime's)

from graphir import GraphirError


class Fail(GraphirError):
    """What no other class covers, such as an unknown operator."""


class InvalidArgument(GraphirError):
    """An input or an output has the wrong name, type, shape or value."""


class NoSuchFile(GraphirError):
    """The model's file is missing."""


class InvalidProtobuf(GraphirError):
    """The model's file is damaged, or is no model."""


class InvalidGraph(GraphirError):
    """The model's layers do not fit together."""


class NotImplemented(GraphirError):
    """An option asks for what graphir cannot do."""


class RuntimeException(GraphirError):
    """A backend failed, or memory ran out."""


# Never raised here, but programs name them in `except`.
class EngineError(GraphirError): ...


class EPFail(GraphirError): ...


class ModelLoaded(GraphirError): ...


class NoModel(GraphirError): ...


class NotFound(GraphirError): ...
