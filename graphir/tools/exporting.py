"""Writes a model as an object file and a C header, for programs without Python."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from graphir.backends import get_backend
from graphir.backends.exporting import CanExport, ObjectCode
from graphir.errors import InputError, UnsupportedError
from graphir.graph import Graph, Value
from graphir.host.files import note_input, replacing, sparing_inputs
from graphir.layers import Boundary, If, Output, Reshape, Seed, While
from graphir.passes import Pass
from graphir.runtime.compiling.building import inspecting_compiler
from graphir.runtime.compiling.observer import Observer
from graphir.runtime.compiling.settings import checked_passes
from graphir.runtime.compiling.staging import is_driven
from graphir.tensor import DType, TensorInfo
from graphir.tools.subject import Inputs, ModelSource, Subject

_C_TYPES = {
    DType.FLOAT64: "double",
    DType.FLOAT32: "float",
    DType.FLOAT16: "uint16_t",
    DType.BFLOAT16: "uint16_t",
    DType.BOOL: "uint8_t",
}
_DRIVEN = {If: "branches on the data", While: "is a loop", Seed: "draws random numbers"}


@attrs.frozen
class Export:
    """What `export` wrote. The C function takes `inputs` and then `outputs`, in this order."""

    object_file: Path
    header: Path
    name: str
    target: str
    arena_bytes: int
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    faults: dict[int, str]
    """What each result other than 0 means."""


@sparing_inputs()
def export(
    model: ModelSource,
    path: str | os.PathLike[str],
    inputs: Inputs = None,
    *,
    name: str | None = None,
    target: str | None = None,
    exact: bool = False,
    passes: Sequence[Pass] | None = None,
) -> Export:
    """Compiles a model for one thread, into the object file `path` and a header beside it.

    Args:
        inputs: For a dynamic model: arrays of the shapes, and any deciding values, to fix.
        name: The prefix of the C names. By default, the file's name.
        target: An instruction set, of x86-64 or of aarch64. By default, this CPU's best.
        exact, passes: As for `compile`.
    """
    file = Path(path)
    if file.suffix == ".h" or not file.name:
        raise InputError(f"name the object file, such as model.o, not {str(path)!r}")
    name = _c_name(file.stem) if name is None else name
    if name != _c_name(name):
        raise InputError(f"name {name!r} is not a C identifier; try {_c_name(name)!r}")
    if isinstance(model, str | os.PathLike):
        note_input(Path(model))
    subject = Subject.of(model, inputs)
    graph, _ = subject.graph(is_static=True)
    _refuse_driven_layers(graph)
    backend = get_backend("cpu_simd")
    assert isinstance(backend, CanExport)
    exporter = backend._exporter(target)
    passes = [*checked_passes(passes), _compute_every_output]
    options: dict[str, Any] = {"threads": 1, "passes": passes, "exact": exact}
    inspecting_compiler(Observer(), subject.is_dynamic, [exporter], **options).program(graph)
    code = exporter.object_code(graph, name)
    header = file.with_suffix(".h")
    with replacing(header) as text, replacing(file) as binary:
        text.write(_header(name, graph, code).encode())
        binary.write(code.content)
    return Export(
        object_file=file,
        header=header,
        name=name,
        target=code.target,
        arena_bytes=code.arena_bytes,
        inputs={key: value.info for key, value in graph.inputs.items()},
        outputs={key: value.info for key, value in graph.outputs.items()},
        faults={number: text for number, text in enumerate(code.faults, start=1) if text},
    )


def _refuse_driven_layers(graph: Graph) -> None:
    for node in sorted(filter(is_driven, graph), key=lambda x: type(x.layer) not in _DRIVEN):
        what = _DRIVEN.get(type(node.layer), "takes a size from the data")
        raise UnsupportedError(
            f"layer {(*node.origins, node.name)[0]!r} {what}, which needs graphir's run time and "
            "cannot be exported; export the parts before and after it, or use compile()"
        )


def _c_name(text: str) -> str:
    name = re.sub(r"\W", "_", text, flags=re.ASCII)
    return name if name[:1].isalpha() else f"model{name}"


def _compute_every_output(graph: Graph) -> None:
    """No run time is there to copy an output that is an input, a constant or another output."""
    taken = set()
    for node in graph:
        if isinstance(node.layer, Output):
            (value,) = node.inputs
            if value in taken or isinstance(value.node.layer, Boundary):
                graph.set_input(node, 0, graph.add(Reshape(shape=value.shape), value))
            taken.add(value)


def _header(name: str, graph: Graph, code: ObjectCode) -> str:
    """Tensors go by their position: no text from a model gets into C source."""
    macro = name.upper()
    sizes = [f"#define {macro}_ARENA_BYTES {code.arena_bytes}"]
    parameters, functions = ["void *arena"], []
    if graph.states:
        sizes.append(f"#define {macro}_STATE_BYTES {code.state_bytes}")
        for at, (state, _) in enumerate(graph.states.values()):
            offset = code.state_offsets[at]
            sizes.append(f"#define {macro}_STATE{at}_OFFSET {offset} /* {state.info} */")
        parameters.append("void *state")
        functions.append(
            f"/* Sets the state to its initial value. */\nvoid {name}_reset(void *state);"
        )
    for role, values in (("input", graph.inputs), ("output", graph.outputs)):
        for at, value in enumerate(values.values()):
            tensor = f"{role}{at}"
            sizes.append(
                f"#define {macro}_{tensor.upper()}_SIZE {value.info.size} /* {_note(value)} */"
            )
            element = _C_TYPES.get(value.info.dtype, f"{value.info.dtype}_t")
            parameters.append(f"{'const ' * (role == 'input')}{element} *{tensor}")
    functions.append(
        "/* Runs the model on this thread. Returns 0, or a fault's number, as for a bad index.\n"
        "   The arena is scratch for one call at a time. No two arguments may overlap. */\n"
        f"int {name}_run({', '.join(parameters)});"
    )
    sections = [
        f"/* Written by graphir, for the instruction set {code.target}. Sizes count elements. */",
        f"#ifndef {macro}_H\n#define {macro}_H",
        "#include <stdint.h>",
        "\n".join(sizes),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *functions,
        "#ifdef __cplusplus\n}\n#endif",
        "#endif",
    ]
    return "\n\n".join(sections) + "\n"


def _note(value: Value) -> str:
    return str(value.info) if value.users else f"{value.info}; not read: its value is built in"
