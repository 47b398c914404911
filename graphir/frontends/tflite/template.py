"""A TFLite file's interface, and the graphs that are built from it."""

from collections.abc import Mapping

import attrs

from graphir.errors import FileError, InputError, UnsupportedError
from graphir.frontends.operator_scope import check_calls, refuse_operators
from graphir.frontends.tflite.conversion import CONVERTERS, Complex, Conversion
from graphir.frontends.tflite.file import File, Signature, Subgraph
from graphir.frontends.tflite.tensors import FileTensor
from graphir.frontends.user_operators import TFLITE_OPERATORS
from graphir.graph import Graph, Value
from graphir.graph.template import Template
from graphir.layers import Input, Output
from graphir.tensor import Array, Shape, TensorInfo

_SUBGRAPH_OPTIONS = (
    "init_subgraph_index",
    "cond_subgraph_index",
    "body_subgraph_index",
    "then_subgraph_index",
    "else_subgraph_index",
    "decomposition_subgraph_index",
)


@attrs.define(kw_only=True, eq=False)
class TfliteTemplate(Template):
    """One entry point of a file."""

    takes_symbols: bool = True
    file: File
    main: Subgraph

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        conversion = Conversion(self.file)
        graph, fed = conversion.graph, {}
        for name, shape in shapes.items():
            info = self.inputs[name].with_shape(shape)
            fed[name] = graph.add(Input(name=name, info=info), name=name)
            if name in values:
                fed[name] = graph.constant(values[name], info.quantization)
            fed[name].label = name
        inputs = [
            Complex.of_pairs(fed[name]) if self.main.tensors[index].is_complex else fed[name]
            for name, index in zip(self.inputs, self.main.inputs, strict=True)
        ]
        results = conversion.run(self.main, inputs)
        for name, result in zip(self.outputs, results, strict=True):
            result = result.as_pairs() if isinstance(result, Complex) else result
            if not isinstance(result, Value):
                raise UnsupportedError(f"output {name!r} is not a tensor of numbers")
            graph.add_node(Output(name=name), result, name=f"{name}/output")
        conversion.close_state()
        graph.prune()
        return graph


def read_template(file: File, signature: str | None = None) -> TfliteTemplate:
    """The file's first subgraph under its tensors' names, unless a signature is named."""
    signatures = file.signatures()
    if signature is not None and signature not in list(signatures):
        raise InputError(f"there is no signature {signature!r}; the file has {list(signatures)}")
    entry = _first_subgraph(file) if signature is None else signatures[signature]
    refuse_operators(
        (record.kind, subgraph.name_of(record))
        for subgraph in _subgraphs_in_use(file, entry.subgraph)
        for record in subgraph.operators
        if record.kind not in CONVERTERS and record.kind not in TFLITE_OPERATORS
    )
    main = file.subgraph(entry.subgraph)
    if not entry.outputs:
        raise FileError("the model has no outputs")
    fed, returned = tuple(entry.inputs.values()), tuple(entry.outputs.values())
    if sorted(fed) != sorted(main.inputs) or max(returned) >= len(main.tensors):
        raise FileError(f"is damaged: signature {signature!r} does not fit its subgraph")
    inputs = {name: main.tensors[index] for name, index in entry.inputs.items()}
    return TfliteTemplate(
        file=file,
        main=attrs.evolve(main, inputs=fed, outputs=returned),
        inputs={name: _open_info(x) for name, x in inputs.items()},
        outputs={name: _open_info(main.tensors[index]) for name, index in entry.outputs.items()},
        stored_shapes={name: x.shape for name, x in inputs.items() if None in x.signature},
        metadata=file.metadata(),
        signatures=tuple(signatures),
    )


def _first_subgraph(file: File) -> Signature:
    main = file.subgraph(0)
    outputs: dict[str, int] = {}
    for index in main.outputs:
        name = main.tensors[index].name
        while name in outputs:  # One tensor may be listed twice.
            name += f"_{len(outputs)}"
        outputs[name] = index
    inputs = {main.tensors[index].name: index for index in main.inputs}
    return Signature(subgraph=0, inputs=inputs, outputs=outputs)


def _open_info(tensor: FileTensor) -> TensorInfo:
    return tensor.info.with_shape(tensor.signature)


def _subgraphs_in_use(file: File, first: int) -> list[Subgraph]:
    """One subgraph and all that it calls, checked not to call each other without end."""
    found: dict[int, Subgraph] = {}
    callees: dict[str, list[str]] = {}
    pending = [first]
    for index in pending:
        if index not in found:
            found[index] = file.subgraph(index)
            options = [record.options for record in found[index].operators]
            called = [each[name] for each in options for name in _SUBGRAPH_OPTIONS if name in each]
            callees[f"subgraph {index}"] = [""] * len(options) + [f"subgraph {n}" for n in called]
            pending += called
    check_calls(f"subgraph {first}", callees)
    return list(found.values())
