"""Composite operators, through the bodies that the standard defines them by."""

from collections.abc import Sequence
from typing import Any

import attrs
import onnx
from onnx import helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from graphir.errors import FileError, UnsupportedError
from graphir.frontends.onnx.program import Body, Call, Decoder
from graphir.frontends.onnx.tensors import TensorReader
from graphir.sizes import is_open
from graphir.tensor import TensorInfo

# fmt: off
COMPOSITES = frozenset({
    "BlackmanWindow", "CausalConvWithState", "CenterCropPad", "GeGLU",
    "GroupedMatMul", "HammingWindow", "HannWindow", "Mish",
    "NegativeLogLikelihoodLoss", "Pack", "SoftmaxCrossEntropyLoss", "SwiGLU",
    "Swish", "Unpack",
})
# fmt: on


def definition(call: Call, inputs: Sequence[TensorInfo | None]) -> Body:
    """The function that `call` stands for. It may depend on the attributes and input types."""
    try:
        schema = onnx.defs.get_schema(call.operator, call.opset)
    except onnx.defs.SchemaError:
        raise FileError(f"opset {call.opset} has no such operator") from None
    try:
        function = _function(schema, call, inputs)
    except (ValidationError, InferenceError, RuntimeError, TypeError) as error:
        raise FileError(str(error).strip().partition("\n")[0]) from None
    if not function.node:
        raise UnsupportedError("the standard does not define it for these attributes and types")
    # A definition makes an optional output only for a call that asks for it.
    pairs = zip(function.output, call.outputs, strict=False)
    function.output[:] = [name if wanted else "" for name, wanted in pairs]
    decoder = Decoder(TensorReader(memoryview(b""), None, {}), {"": call.opset})
    defaults = (a.default_value for a in schema.attributes.values() if a.default_value.name)
    return attrs.evolve(decoder.function(function), defaults=decoder.attributes(defaults))


# The schema is Any, since onnx's type stubs leave out its functions.
def _function(schema: Any, call: Call, inputs: Sequence[TensorInfo | None]) -> onnx.FunctionProto:
    node = _checked_node(schema, call).SerializeToString()
    if schema.has_function:
        version = _nearest(schema.function_opset_versions, call.opset)
        body = schema.get_function_with_opset_version(version)
    else:
        version = _nearest(schema.context_dependent_function_opset_versions, call.opset)
        types = [_type(info).SerializeToString() for info in inputs]
        body = schema.get_context_dependent_function_with_opset_version(version, node, types)
    function = onnx.FunctionProto()
    function.ParseFromString(body)
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    if not versions:
        raise UnsupportedError(f"opset {opset} does not define it; export with a later one")
    return max((version for version in versions if version <= opset), default=min(versions))


def _checked_node(schema: Any, call: Call) -> onnx.NodeProto:
    """The native code that writes a body trusts its node, so that is verified first."""
    node = helper.make_node(call.operator, call.inputs, call.outputs)
    for name, setting in call.attributes.items():
        if name not in schema.attributes:
            raise FileError(f"attribute {name!r} is not one of this operator's")
        # An empty list does not show its type. The checker compares those of other settings.
        is_empty = isinstance(setting, tuple) and not setting
        kind = onnx.AttributeProto.INTS if is_empty else None
        node.attribute.append(helper.make_attribute(name, setting, attr_type=kind))
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": call.opset}
    onnx.checker.check_node(node, context)
    return node


def _type(info: TensorInfo | None) -> onnx.TypeProto:
    if info is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(info.dtype.numpy)
    return helper.make_tensor_type_proto(code, [None if is_open(n) else n for n in info.shape])
