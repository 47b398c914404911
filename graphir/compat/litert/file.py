"""A TFLite file by its tensors' indices, which graphir's own models do not keep."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np
import tflite
from numpy.typing import NDArray

from graphir.compat.litert.errors import ArgumentError

# In the order of the schema's TensorType. Packed integers come out one to a byte.
# fmt: off
_TYPES = (
    "float32", "float16", "int32", "uint8", "int64", "bytes", "bool", "int16", "complex64", "int8",
    "float64", "complex128", "uint64", "object", "object", "uint32", "uint16", "int8", "bfloat16",
    "int8", "uint8",
)
# fmt: on
# Where each field's offset lies in its table's vtable.
_SUBGRAPHS, _SHAPE, _OUTPUTS = 8, 4, 8


@attrs.frozen
class Signature:
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@attrs.frozen
class Subgraph:
    tensor_count: int
    inputs: list[int]
    outputs: list[int]


class File:
    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        if data[4:8] != b"TFL3":
            raise ArgumentError(f"{name}: not a TFLite file; fetch or export the model again")
        with self._damage_reported():
            self._root = tflite.Model.GetRootAs(data)
            self.subgraphs = [
                Subgraph(g.TensorsLength(), _list(g.InputsAsNumpy()), _list(g.OutputsAsNumpy()))
                for g in _each(self._root.Subgraphs, self._root.SubgraphsLength())
            ]
            signatures = _each(self._root.SignatureDefs, self._root.SignatureDefsLength())
            self.signatures = dict(sorted((_text(s.SignatureKey()), _read(s)) for s in signatures))
        if max((x.subgraph for x in self.signatures.values()), default=0) >= len(self.subgraphs):
            raise ArgumentError(f"{name}: is damaged: a subgraph is missing")

    def details(self, subgraph: int, index: int) -> dict[str, Any]:
        """What LiteRT tells of a tensor, with the shape that is stored."""
        count = self.subgraphs[subgraph].tensor_count
        if not 0 <= index < count:
            raise ArgumentError(f"there is no tensor {index}; the model has {count}")
        with self._damage_reported():
            tensor = self._root.Subgraphs(subgraph).Tensors(index)
            shape = _array(tensor.ShapeAsNumpy(), np.int32)
            signature = _array(tensor.ShapeSignatureAsNumpy(), np.int32)
            parameters = _quantization(tensor.Quantization())
            scales, zero_points = parameters["scales"].tolist(), parameters["zero_points"].tolist()
            return {
                "name": _text(tensor.Name()),
                "index": index,
                "shape": shape,
                "shape_signature": signature if signature.size else shape.copy(),
                "dtype": np.dtype(_TYPES[tensor.Type()]).type,
                "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
                "quantization_parameters": parameters,
                "sparsity_parameters": _sparsity(tensor.Sparsity()),
            }

    def variables(self, subgraph: int) -> dict[int, str]:
        with self._damage_reported():
            table = self._root.Subgraphs(subgraph)
            tensors = enumerate(_each(table.Tensors, table.TensorsLength()))
            return {i: _text(x.Name()) or f"tensor_{i}" for i, x in tensors if x.IsVariable()}

    def computed(self, subgraph: int) -> list[int]:
        """The tensors of numbers that the subgraph's operators give."""
        with self._damage_reported():
            table = self._root.Subgraphs(subgraph)
            operators = _each(table.Operators, table.OperatorsLength())
            made = [index for op in operators for index in _list(op.OutputsAsNumpy())]
            kinds = {index: _TYPES[table.Tensors(index).Type()] for index in made}
            return [i for i in made if kinds[i] not in ("bytes", "object")]

    def constant(self, subgraph: int, index: int) -> NDArray[Any] | None:
        details = self.details(subgraph, index)
        with self._damage_reported():
            buffer = self._root.Buffers(self._root.Subgraphs(subgraph).Tensors(index).Buffer())
            if buffer.Offset() > 1:
                stored = np.frombuffer(self.data, np.uint8, buffer.Size(), buffer.Offset())
            elif isinstance(stored := buffer.DataAsNumpy(), int):
                return None
        size = details["shape"].prod() * np.dtype(details["dtype"]).itemsize
        if not 0 < size <= stored.size:
            raise ArgumentError(f"tensor {index} is sparse or packed, and cannot be read")
        return np.ndarray(details["shape"], details["dtype"], stored)

    def rewritten(
        self, subgraph: int, shapes: Mapping[int, Sequence[int]], outputs: Sequence[int]
    ) -> bytes:
        """The file with `subgraph` first, and with these input shapes and outputs."""
        if not subgraph and not shapes and outputs == self.subgraphs[0].outputs:
            return self.data
        data, table = bytearray(self.data), self._root.Subgraphs(subgraph)
        with self._damage_reported():
            first = self._root._tab.Vector(self._root._tab.Offset(_SUBGRAPHS))
            struct.pack_into("<I", data, first, table._tab.Pos - first)
            _replace_vector(data, table, _OUTPUTS, outputs)
            for index, shape in shapes.items():
                _replace_vector(data, table.Tensors(index), _SHAPE, shape)
        return bytes(data)

    @contextmanager
    def _damage_reported(self) -> Iterator[None]:
        try:
            yield
        except ArgumentError:
            raise
        except (struct.error, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ArgumentError(f"{self.name}: is damaged or truncated ({error})") from None


def _replace_vector(data: bytearray, owner: Any, field: int, numbers: Sequence[int]) -> None:
    """A flatbuffer's offsets point forwards, so a new vector can go at its end."""
    if not (offset := owner._tab.Offset(field)):
        raise ArgumentError("a tensor that is stored without a shape cannot be resized")
    data += bytes(-len(data) % 4)
    struct.pack_into("<I", data, slot := owner._tab.Pos + offset, len(data) - slot)
    data += struct.pack(f"<I{len(numbers)}i", len(numbers), *numbers)


def _each(getter: Callable[[int], Any], count: int) -> Iterator[Any]:
    return map(getter, range(count))


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _array(vector: NDArray[Any] | int, dtype: type[np.generic]) -> NDArray[Any]:
    return np.array([] if isinstance(vector, int) else vector, dtype)


def _list(vector: NDArray[Any] | int) -> list[int]:
    return [] if isinstance(vector, int) else list(vector.tolist())


def _read(signature: Any) -> Signature:
    def ports(getter: Callable[[int], Any], count: int) -> dict[str, int]:
        return dict(sorted((_text(x.Name()), x.TensorIndex()) for x in _each(getter, count)))

    return Signature(
        signature.SubgraphIndex(),
        ports(signature.Inputs, signature.InputsLength()),
        ports(signature.Outputs, signature.OutputsLength()),
    )


def _quantization(table: Any) -> dict[str, Any]:
    is_quantized = table is not None and table.ScaleLength() > 0
    scales = _array(table.ScaleAsNumpy() if is_quantized else 0, np.float32)
    zero_points = _array(table.ZeroPointAsNumpy() if is_quantized else 0, np.int32)
    return {
        "scales": scales,
        "zero_points": np.resize(zero_points, scales.shape),
        "quantized_dimension": table.QuantizedDimension() if is_quantized else 0,
        "block_size": 0,
    }


def _sparsity(table: Any) -> dict[str, Any]:
    if table is None:
        return {}
    return {
        "traversal_order": _array(table.TraversalOrderAsNumpy(), np.int32),
        "block_map": _array(table.BlockMapAsNumpy(), np.int32),
        "dim_metadata": [_level(x) for x in _each(table.DimMetadata, table.DimMetadataLength())],
    }


def _level(table: Any) -> dict[str, Any]:
    def vector(kind: int, union: Any) -> NDArray[Any]:
        reader = (tflite.Int32Vector, tflite.Uint16Vector, tflite.Uint8Vector)[kind - 1]()
        reader.Init(union.Bytes, union.Pos)
        return _array(reader.ValuesAsNumpy(), np.int32)

    if table.Format() == tflite.DimensionType.DENSE:
        return {"format": 0, "dense_size": table.DenseSize()}
    return {
        "format": 1,
        "array_segments": vector(table.ArraySegmentsType(), table.ArraySegments()),
        "array_indices": vector(table.ArrayIndicesType(), table.ArrayIndices()),
    }
