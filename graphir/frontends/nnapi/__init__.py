"""Models built through the calls of Android's Neural Networks API. See `docs/nnapi.md`."""

from graphir.frontends.nnapi.codes import OperandCode, OperationCode
from graphir.frontends.nnapi.operation import operator_names

__all__ = ["OperandCode", "OperationCode", "operator_names"]
