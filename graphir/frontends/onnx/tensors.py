"""ONNX's element types and stored tensors, wherever their data lies."""

import math
from collections import ChainMap
from pathlib import Path

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto

from graphir.errors import FileError, UnsupportedError, error_context
from graphir.frontends.onnx.wire import THIS_FILE
from graphir.host.files import read_file
from graphir.limits import check_made, check_tensor
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType, TensorInfo

_DTYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in DType
}
NIBBLES: dict[int, DType] = {TensorProto.INT4: DType.INT8, TensorProto.UINT4: DType.UINT8}
"""The types that 4-bit weights are read as."""


def element_type(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise FileError(f"{code} is not an element type of ONNX")
    raise UnsupportedError(
        f"element type {TensorProto.DataType.Name(code).lower()} is not supported; "
        f"graphir takes {', '.join(DType)}"
    )


class TensorReader:
    """Makes read-only arrays, which are views of the model's file or of those beside it.

    Those are taken from `files`, or else added to it. Without a `path`, none is opened.
    """

    def __init__(self, data: memoryview, path: Path | None, files: dict[str, Array]) -> None:
        self._path = path
        self._files = ChainMap(files, {THIS_FILE: np.frombuffer(data, np.uint8)})

    def read(self, tensor: TensorProto | SparseTensorProto) -> Array:
        name = tensor.name if isinstance(tensor, TensorProto) else tensor.values.name
        with error_context(f"tensor {name!r}"):
            try:
                if isinstance(tensor, TensorProto):
                    array = self._dense(tensor)
                else:
                    array = self._sparse(tensor)
            except (ValueError, IndexError, TypeError, OverflowError) as error:
                raise FileError(f"its data does not fit shape {tensor.dims}: {error}") from None
        array.flags.writeable = False
        return array

    def read_weights(self, tensor: TensorProto) -> Array:
        """Also takes 4-bit codes, and gives each a byte."""
        if (dtype := NIBBLES.get(tensor.data_type)) is None:
            return self.read(tensor)
        with error_context(f"tensor {tensor.name!r}"):
            check_tensor(info := TensorInfo(tensor.dims, dtype))
        pairs = TensorProto()
        pairs.CopyFrom(tensor)
        pairs.data_type, pairs.dims[:] = TensorProto.UINT8, [ceil_div(info.size, 2)]
        stored = self.read(pairs).view(dtype.numpy)
        # Shifting down from the top extends the sign.
        codes = np.stack([stored << 4 >> 4, stored >> 4], axis=1).ravel()[: info.size]
        return codes.reshape(info.shape)

    def _dense(self, tensor: TensorProto) -> Array:
        info = TensorInfo(tensor.dims, element_type(tensor.data_type))
        check_tensor(info)
        if tensor.external_data or tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external(tensor, info.nbytes)
        elif tensor.HasField("raw_data"):
            raw = np.frombuffer(tensor.raw_data, np.uint8)
        else:
            return onnx.numpy_helper.to_array(tensor)
        if raw.size != info.nbytes:
            raise FileError(f"{info} needs {info.nbytes:,} bytes, but {raw.size:,} are stored")
        numbers = raw != 0 if info.dtype is DType.BOOL else raw.view(info.dtype.numpy)
        return numbers.reshape(info.shape)

    def _sparse(self, tensor: SparseTensorProto) -> Array:
        values, indices = self._dense(tensor.values), self._dense(tensor.indices)
        check_made("a sparse tensor", *tensor.dims)
        if indices.ndim == 2:
            indices = np.ravel_multi_index(tuple(indices.T), tuple(tensor.dims))
        dense = np.zeros(math.prod(tensor.dims), values.dtype)
        dense[indices] = values
        return dense.reshape(tensor.dims)

    def _external(self, tensor: TensorProto, size: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._load(location)
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        if offset < 0 or length < 0:
            raise FileError(f"its external data has offset {offset} and length {length}")
        return self._files[location][offset : offset + length]

    def _load(self, location: str) -> Array:
        if self._path is None:
            raise FileError(
                f"its external data {location!r} was not stored with it; pass the model's path"
            )
        path = self._path.parent / location
        try:
            if not _is_beside(self._path, location):
                raise FileError(f"its external data {location!r} lies outside the model's folder")
            if not path.is_file():
                raise FileError(f"its external data {location!r} is missing; put it at {path}")
            return np.frombuffer(read_file(path), np.uint8)
        except (OSError, RuntimeError) as error:
            raise FileError(f"cannot read its external data {location!r}: {error}") from None


def _is_beside(model: Path, location: str) -> bool:
    """Links count by where they lead. A model may be a link too, as in download caches."""
    if Path(location).is_absolute() or ".." in Path(location).parts:
        return False
    target = (model.parent / location).resolve()
    folders = model.parent.resolve(), model.resolve().parent
    return any(target.is_relative_to(folder) for folder in folders)
