"""Renders a nest as a kernel."""

import math

from graphir.backends.cl.device import Device
from graphir.backends.cl.formulas import render
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import load, offset, store
from graphir.kernel.nest import Nest


def nest_launch(nest: Nest, device: Device) -> Launch:
    assert not nest.lookups
    shape = nest.output.shape
    index = [f"i{axis}" for axis in range(len(shape))]
    kept = [axis for axis in range(len(shape)) if axis not in nest.reduced]
    count = math.prod(shape[axis] for axis in kept)
    lines = ["int rest = get_global_id(0);", f"if (rest >= {count}) return;"]
    for axis in reversed(kept):
        lines.append(f"const int i{axis} = rest % {shape[axis]}; rest /= {shape[axis]};")
    reads = {f"x{at}": view for at, view in enumerate(nest.operands)}
    loads = [load(name, offset(index, x.strides), x.dtype) for name, x in reads.items()]
    term = render(nest.formula, loads, "result")
    if nest.reduce:
        start, step = {
            "max": ("-INFINITY", "fmax(total, result)"),
            "min": ("INFINITY", "fmin(total, result)"),
        }.get(nest.reduce, ("0", "total + result"))
        loops = [f"for (int i{a} = 0; i{a} < {shape[a]}; i{a}++)" for a in nest.reduced]
        term = [f"float total = {start};", *loops, "{", *term, f"total = {step}; }}"]
        terms = nest.output.size // count if nest.reduce == "mean" else 1
        term.append(f"const float result = total / {terms};")
    at = offset(index, nest.output.strides)
    lines += *term, store("y", at, nest.output.dtype, ["result"])
    return Launch(
        name="nest",
        body="\n".join(lines),
        reads=reads,
        writes={"y": nest.output},
        global_size=(-(-count // 128) * 128,),
        local_size=(128,),
    )
