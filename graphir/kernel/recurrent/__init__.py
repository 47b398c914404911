"""Recurrent layers as matrix products and nests, for any backend that generates code."""

from graphir.graph import Node
from graphir.kernel.recurrent.cell import Cell, Recurrence
from graphir.kernel.recurrent.floats import GruCell, LstmCell, RnnCell
from graphir.kernel.recurrent.integers import Int8LstmCell, Uint8LstmCell
from graphir.kernel.storage import Storage
from graphir.layers import Gru, Int8Lstm, Layer, Lstm, Rnn, Uint8Lstm
from graphir.tensor import DType

_CELLS: dict[type[Layer], type[Cell]] = {
    Rnn: RnnCell,
    Gru: GruCell,
    Lstm: LstmCell,
    Int8Lstm: Int8LstmCell,
    Uint8Lstm: Uint8LstmCell,
}


def has_recurrence(node: Node[Layer]) -> bool:
    return type(node.layer) in _CELLS and node.inputs[0].info.dtype is not DType.FLOAT64


def describe_recurrence(node: Node[Layer], storage: Storage) -> Recurrence:
    return _CELLS[type(node.layer)](node, storage).recurrence()
