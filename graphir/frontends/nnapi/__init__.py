"""Models built through the calls of Android's Neural Networks API. See `docs/nnapi.md`."""

from graphir.frontends.nnapi import (  # noqa: F401 (they register their converters)
    elementwise,
    images,
    lookups,
    movement,
    products,
    recurrent,
    reductions,
    windows,
)
from graphir.frontends.nnapi.codes import OperandCode, OperationCode
from graphir.frontends.nnapi.model import Model
from graphir.frontends.nnapi.operation import operator_names

__all__ = ["Model", "OperandCode", "OperationCode", "operator_names"]
