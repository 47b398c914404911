"""Writes small TFLite files, and runs them in LiteRT.

w = Writer()
x = w.input((1, 4), "int8", scale=0.5, zero_point=3)
y = w.tensor("int8", scale=0.25)
w.operator("ADD", [x, x], [y], "AddOptions", fused_activation_function=1)
(expected,) = run_litert(w.finish(y), [codes], reference=True)
"""

import re

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import graphir as gi


class Writer:
    """One subgraph. Tensors are indices, and options go by their names in the schema."""

    def __init__(self, model=None):
        if model is None:
            model = schema.ModelT()
            model.version, model.buffers = 3, [schema.BufferT()]
            model.operatorCodes, model.subgraphs = [], []
        self.model = model
        self.index = len(model.subgraphs)
        self.graph = graph = schema.SubGraphT()
        graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], []
        model.subgraphs.append(graph)

    def subgraph(self):
        """A writer for one more subgraph of the same file."""
        return Writer(self.model)

    def tensor(
        self,
        dtype="float32",
        shape=(),
        *,
        scale=None,
        zero_point=0,
        axis=0,
        name=None,
        variable=False,
    ):
        """An operator's output, an intermediate or a variable. None in `shape` is an open size."""
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}" if name is None else name
        tensor.type = getattr(schema.TensorType, str(dtype).upper())
        tensor.shape = [1 if size is None else size for size in shape]
        if None in shape:
            tensor.shapeSignature = [-1 if size is None else size for size in shape]
        tensor.isVariable = variable
        if scale is not None:
            tensor.quantization = quantization = schema.QuantizationParametersT()
            quantization.scale = np.ravel(scale).tolist()
            quantization.zeroPoint = np.broadcast_to(zero_point, np.size(scale)).tolist()
            quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", **details):
        self.graph.inputs.append(self.tensor(dtype, shape, **details))
        return self.graph.inputs[-1]

    def constant(self, data, **details):
        """Python integers become int32, and Python floats float32."""
        if not isinstance(data, np.ndarray | np.generic):
            data = np.array(data)
            data = data.astype({"i": "int32", "f": "float32", "b": "bool"}[data.dtype.kind])
        index = self.tensor(data.dtype, data.shape, **details)
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(data.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def operator(
        self, kind, inputs, outputs, options=None, *, intermediates=None, custom=None, **fields
    ):
        """`options` names the options table, and `fields` fill it. None is an omitted input.

        A `kind` that is not builtin is a custom operator, whose options are the bytes `custom`.
        """
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.version = 2 if kind == "BROADCAST_TO" else 1  # LiteRT has dropped its first.
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode = kind
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [-1 if index is None else index for index in inputs]
        operator.outputs, operator.intermediates = list(outputs), intermediates
        operator.customOptions = None if custom is None else list(custom)
        if options is not None:
            table = getattr(schema, f"{options}T")()
            for field, value in fields.items():
                attribute = re.sub("_(.)", lambda match: match[1].upper(), field)
                assert hasattr(table, attribute), f"{options} has no field {field}"
                setattr(table, attribute, value)
            if number := getattr(schema.BuiltinOptions, options, None):
                operator.builtinOptionsType, operator.builtinOptions = number, table
            else:
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, options)
                operator.builtinOptions2 = table
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)

    def apply(self, kind, inputs, options=None, *, dtype="float32", **fields):
        """An operator with one output that is not quantized. Returns that."""
        output = self.tensor(dtype)
        self.operator(kind, inputs, [output], options, **fields)
        return output

    def sign(self, key, inputs, outputs):
        """Makes this subgraph a signature, with tensors by their names in it."""
        signature = schema.SignatureDefT(signatureKey=key, subgraphIndex=self.index)
        signature.inputs = [schema.TensorMapT(*port) for port in inputs.items()]
        signature.outputs = [schema.TensorMapT(*port) for port in outputs.items()]
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]

    def finish(self, *outputs):
        """The file's bytes."""
        self.graph.outputs = list(outputs)
        return pack(self.model)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class LiteRT:
    """A file's bytes in LiteRT, on its default or reference kernels. State lasts between calls."""

    def __init__(self, data, reference=False):
        self.interpreter = Interpreter(
            model_content=data,
            num_threads=1,
            experimental_op_resolver_type=(
                OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
            ),
        )
        self._allocated = False

    def __call__(self, *inputs):
        """The list of outputs."""
        interpreter = self.interpreter
        pairs = list(zip(interpreter.get_input_details(), map(np.asarray, inputs), strict=True))
        for details, x in pairs:
            if x.shape != tuple(details["shape"]):
                interpreter.resize_tensor_input(details["index"], x.shape)
                self._allocated = False
        if not self._allocated:
            interpreter.allocate_tensors()
            self._allocated = True
        for details, x in pairs:
            interpreter.set_tensor(details["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def run_litert(data, inputs, reference=False):
    return LiteRT(data, reference)(*inputs)


def compile_file(data, folder, **options):
    """A file's bytes as a graphir Model: on `ref`, unless `backends` is given."""
    path = folder / f"model_{len(list(folder.iterdir()))}.tflite"
    path.write_bytes(data)
    return gi.compile(path, **{"backends": ["ref"], **options})


def run_graphir(data, inputs, folder, **options):
    """The list of outputs."""
    model = compile_file(data, folder, **options)
    return list(model.run(dict(zip(model.inputs, inputs, strict=True))).values())
