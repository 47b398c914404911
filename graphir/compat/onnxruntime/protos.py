"""The rare work that needs the model as a ModelProto. Importing onnx is slow, so this is apart."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from graphir.compat.onnxruntime.capi import onnxruntime_pybind11_state as errors
from graphir.compat.onnxruntime.description import NodeArg
from graphir.compat.onnxruntime.options import Edits
from graphir.compat.onnxruntime.values import numpy_type, type_string

_FIRST_IR_WITH_DEFAULTS = 4


def parsed(source: str | bytes) -> onnx.ModelProto:
    """Without its external data."""
    try:
        return onnx.load_from_string(
            Path(source).read_bytes() if isinstance(source, str) else source
        )
    except OSError as error:
        raise errors.NoSuchFile(f"{source!r} cannot be read ({error.strerror})") from None
    except DecodeError:
        raise errors.InvalidProtobuf("the ONNX file is truncated or damaged") from None


def header(source: str | bytes) -> onnx.ModelProto:
    """The model without its layers, whose only inputs are those that have a default."""
    model, small = parsed(source), onnx.ModelProto()
    weights = {w.name for w in model.graph.initializer}
    if model.ir_version >= _FIRST_IR_WITH_DEFAULTS:
        small.graph.input.extend(x for x in model.graph.input if x.name in weights)
    small.graph.name, small.graph.doc_string = model.graph.name, model.graph.doc_string
    model.ClearField("graph")
    small.MergeFrom(model)
    return small


def inputs_of(model: onnx.ModelProto) -> list[NodeArg]:
    return [
        NodeArg(
            x.name,
            type_string(numpy_type(x.type.tensor_type.elem_type)),
            [
                size.dim_value if size.HasField("dim_value") else size.dim_param or None
                for size in x.type.tensor_type.shape.dim
            ],
        )
        for x in model.graph.input
    ]


def edited(source: str | bytes, edits: Edits, data_folder: str) -> onnx.ModelProto:
    """The model with all its data inside it, as the options would have it."""
    model = parsed(source)
    for port in *model.graph.input, *model.graph.output:
        for size in port.type.tensor_type.shape.dim:
            by_denotation = edits.sizes_by_denotation.get(size.denotation.lower())
            if (fixed := edits.sizes_by_name.get(size.dim_param, by_denotation)) is not None:
                if size.HasField("dim_value") and size.dim_value != fixed:
                    raise errors.InvalidArgument(f"{port.name!r} cannot have the size {fixed}")
                size.dim_value = fixed
    for weight in model.graph.initializer:
        _fill(weight, edits)
    if edits.seed is not None:
        _seed(model, edits.seed)
    try:
        folder = data_folder or (str(Path(source).parent) if isinstance(source, str) else "")
        if folder:
            external_data_helper.load_external_data_for_model(model, folder)
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise errors.Fail(f"the model's external data cannot be read: {error}") from None
    return model


def _fill(weight: onnx.TensorProto, edits: Edits) -> None:
    if weight.name in edits.weights:
        given = numpy_helper.from_array(edits.weights[weight.name].numpy(), weight.name)
        if (given.data_type, given.dims) != (weight.data_type, weight.dims):
            wanted = f"{numpy_type(weight.data_type)}{list(weight.dims)}"
            raise errors.InvalidArgument(f"the initializer {weight.name!r} must be {wanted}")
        weight.CopyFrom(given)
    elif external_data_helper.uses_external_data(weight):
        where = external_data_helper.ExternalDataInfo(weight)
        if (file := edits.files.get(where.location)) is not None:
            weight.raw_data = memoryview(file)[where.offset :][: where.length].tobytes()
            weight.ClearField("external_data")
            weight.ClearField("data_location")


def _seed(model: onnx.ModelProto, seed: int) -> None:
    """Gives each random operator that has no seed another one."""
    rng = np.random.default_rng(abs(seed))
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:
        nodes += [inner for setting in node.attribute for inner in setting.g.node]
        is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        if is_random and not node.domain and all(a.name != "seed" for a in node.attribute):
            # The attribute is a float32, which holds 24 bits.
            node.attribute.append(onnx.helper.make_attribute("seed", float(rng.integers(2**24))))


def write(model: onnx.ModelProto, path: Path) -> None:
    if path.suffix == ".ort":
        raise errors.NotImplemented(f"graphir cannot write {path}; end the name in .onnx")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (whole := Path(folder, path.name)).write_bytes(model.SerializeToString())
            whole.replace(path)
    except OSError as error:
        raise errors.Fail(f"{path} cannot be written ({error.strerror})") from None
