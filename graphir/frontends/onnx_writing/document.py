"""What all the graphs of one ONNX file share: the names and the constants."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from onnx import external_data_helper, helper, numpy_helper

from graphir.host.files import replacing
from graphir.sizes import as_symbol, is_open
from graphir.tensor import Array, DType, TensorInfo

# Protobuf stops at 2 GiB, and the nodes need some room too.
LARGEST_INLINE_BYTES = 1900 << 20
# The later one has 4-bit and 16-bit codes. ONNX Runtime's optimiser trips over int8 codes in it.
USUAL_OPSET, WIDER_OPSET = 20, 21
_SMALL_BYTES = 1024
_PAGE = 4096


def element_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def described(name: str, info: TensorInfo, with_names: bool = True) -> onnx.ValueInfoProto:
    """An open size goes by its name, or by its formula."""

    def text(size: int) -> str | None:
        return (symbol.name if (symbol := as_symbol(size)) else str(size)) if with_names else None

    shape = [text(size) if is_open(size) else size for size in info.shape]
    return helper.make_tensor_value_info(name, element_type(info.dtype), shape)


class Document:
    def __init__(self, reserved: Iterable[str], computes_in_int8: bool) -> None:
        self.opset = USUAL_OPSET
        self.code_types = [DType.INT8, DType.UINT8]
        """Those that QuantizeLinear is used for. Others are rounded by plain arithmetic."""
        self.code_types += [] if computes_in_int8 else [DType.INT16, DType.UINT16]
        self._taken, self._counts = set(reserved), Counter[str]()
        self._constants: dict[str, Array] = {}
        self._homes: dict[str, str] = {}
        self._known: dict[object, str] = {}

    def new_name(self, wanted: str) -> str:
        name = wanted
        while not name or name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name

    def constant(self, data: Array, wanted: str, home: str = "") -> str:
        """Equal small arrays, and views of the same memory, are stored once."""
        place = data.tobytes() if data.nbytes <= _SMALL_BYTES else (data.ctypes.data, data.strides)
        if (key := (data.dtype, data.shape, place, home)) not in self._known:
            self._known[key] = self.add_constant(self.new_name(wanted), data, home)
        return self._known[key]

    def add_constant(self, name: str, data: Array, home: str = "") -> str:
        """`home` names the body that holds it, if that is not the outermost graph."""
        self._constants[name], self._homes[name] = data, home
        return name

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def save(self, model: onnx.ModelProto, path: Path) -> None:
        """Adds the constants. If they are too large for one file, they go to NAME.data."""
        graphs = {"": model.graph} | {body.name: body for body in _bodies(model.graph)}
        with replacing(path) as file:
            if sum(data.nbytes for data in self._constants.values()) <= LARGEST_INLINE_BYTES:
                for name, data in self._constants.items():
                    graphs[self._homes[name]].initializer.append(
                        numpy_helper.from_array(data, name)
                    )
                file.write(model.SerializeToString())
                return
            with replacing(beside := path.with_name(f"{path.name}.data")) as weights:
                for name, data in self._constants.items():
                    tensor = numpy_helper.from_array(data, name)
                    if (size := len(tensor.raw_data)) > _SMALL_BYTES:
                        weights.write(bytes(-weights.tell() % _PAGE))
                        external_data_helper.set_external_data(
                            tensor, beside.name, weights.tell(), size
                        )
                        weights.write(tensor.raw_data)
                        tensor.ClearField("raw_data")
                    graphs[self._homes[name]].initializer.append(tensor)
                file.write(model.SerializeToString())


def _bodies(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            yield attribute.g
            yield from _bodies(attribute.g)
