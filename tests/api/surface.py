"""Describes the public interface as text. `make api` writes that to `snapshot.txt`."""

import enum
import importlib
import inspect
import re
import typing
from pathlib import Path
from types import SimpleNamespace

import attrs
import typer.main

import graphir
from graphir.backends.registry import ENTRY_POINT_GROUP
from graphir.cli.commands import application
from graphir.layers import Layer
from graphir.testing.plugin import pytest_addoption

PACKAGE = Path(graphir.__file__).parent
SNAPSHOT = Path(__file__).with_name("snapshot.txt")
HEADER = "# graphir's public interface: see docs/api.md. Written by `make api`; do not edit.\n"

# Members that only graphir's own modules use. `__init__` marks a class that only they construct.
INTERNAL = {
    "graphir.Dim": "symbols terms",
    "graphir.Graph": "conditions discard is_port new_size operands scope size_tensor template",
    "graphir.Model": "__init__",
    "graphir.Node": "__init__",
    "graphir.TensorInfo": "admits at axis",
    "graphir.Value": "__init__ label",
    "graphir.frontends.nnapi.Model": "template",
    "graphir.passes.Pattern": "kinds matches names",
    "graphir.kernel.custom.Element": "__init__",
    "graphir.kernel.custom.Elements": "__init__",
    "graphir.kernel.custom.Kernel": "__init__",
    "graphir.passes.Rewriter": "__init__",
    "graphir.passes.Rule": "__init__ function kinds",
    "graphir.tools.Batch": "__init__ lines",
    "graphir.tools.Difference": "__init__ lines",
    "graphir.tools.Explanation": "__init__ lines placement_lines",
    "graphir.tools.Export": "__init__",
    "graphir.tools.Picture": "__init__ lines",
    "graphir.tools.Profile": "__init__ by_kind figures lines summary",
}
# Of a layer, only its fields and these are public. The rest helps the built-in kernels.
LAYER_MEMBERS = {"infer", "input_names", "taps"}
# Special methods that Python and libraries call, not users.
HOOKS = {"__annotate__", "__annotate_func__", "__attrs_post_init__", "__setstate__"}


def public_modules():
    """Every module with an `__all__`, by name."""
    files = (p for p in PACKAGE.rglob("*.py") if re.search(rb"(?m)^__all__\b", p.read_bytes()))
    parts = (path.relative_to(PACKAGE.parent).with_suffix("").parts for path in files)
    names = sorted(".".join(each).removesuffix(".__init__") for each in parts)
    return {name: importlib.import_module(name) for name in names}


def public_objects():
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in public_modules().values()
        for name in module.__all__
    }


def commands():
    return typer.main.get_command(application()).commands


def kit_options():
    flags = []
    group = SimpleNamespace(addoption=lambda flag, **_: flags.append(flag))
    pytest_addoption(SimpleNamespace(getgroup=lambda _: group))
    return flags


def environment_variables():
    sources = (path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    return sorted({name for text in sources for name in re.findall(r'"(GRAPHIR_\w+)"', text)})


def snapshot():
    objects, lines = public_objects(), [HEADER]
    classes = [each for each in objects.values() if inspect.isclass(each)]
    for name, thing in objects.items():
        if inspect.isclass(thing):
            lines += _class(name, thing, classes)
        else:
            lines.append(name + (_signature(thing) if inspect.isfunction(thing) else ""))
    lines += ["", "graphir", *map(_option, typer.main.get_command(application()).params)]
    for name, command in sorted(commands().items()):
        lines += [f"graphir {name}", *map(_option, command.params)]
    lines += ["", "pytest --pyargs graphir.testing", *(f"    {flag}" for flag in kit_options())]
    lines += ["", f"entry point group {ENTRY_POINT_GROUP}", "", *environment_variables()]
    return "\n".join(lines) + "\n"


def _signature(function):
    """Without annotations, whose text changes with the versions of Python and numpy."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


def _class(name, kind, public):
    """What it inherits from a public class is listed there."""
    ancestors = [
        base for base in kind.__mro__[1:] if base in public or base.__module__ == "builtins"
    ]
    parents = [base.__name__ for base in ancestors if base is not object]
    yield f"class {name}" + (f" < {' < '.join(parents)}" if parents else "")
    members = _members(kind)
    for member in INTERNAL.get(name, "").split():
        del members[member]
    for member, text in members.items():
        if member == "__init__":
            yield f"    {kind.__name__}{text}"
        elif issubclass(kind, Layer) and kind not in (Layer, graphir.layers.Custom):
            if member in LAYER_MEMBERS and getattr(kind, member) != getattr(Layer, member, None):
                yield f"    .{member}{text}"
        elif not any(member in _members(base) for base in ancestors):
            yield f"    .{member}{text}"
    if name.startswith("graphir.tools."):
        yield from _records(kind, "    ")


def _members(kind):
    """Each one's name, and what follows that in the snapshot."""
    if issubclass(kind, enum.Enum):
        return {each.name: f" = {each.value!r}" for each in kind} | _defined_in(kind, kind)
    found = {}
    own = [base for base in kind.__mro__ if base.__module__.startswith("graphir.")]
    if any({"__init__", "__new__"} & vars(base).keys() for base in own):
        found["__init__"] = _signature(kind)
    for base in reversed(own):
        found |= _defined_in(base, kind)
    return dict(sorted(found.items()))


def _defined_in(base, kind):
    names = [*inspect.get_annotations(base), *vars(base)]
    if "__init__" in vars(base) and not (attrs.has(base) or issubclass(base, enum.Enum)):
        names += re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(base.__init__))
    found = {}
    for name in names:
        member = getattr(kind, name, None)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        is_operator = is_method and name.endswith("__") and not _is_plumbing(name, member)
        if is_operator or not (name.startswith("_") or isinstance(member, enum.Enum)):
            found[name] = _signature(member) if is_method else ""
    return found


def _is_plumbing(name, method):
    """Whether it is a special method that every class has, a hook, or a generated one."""
    is_generated = not method.__code__.co_filename.startswith(str(PACKAGE))
    return name in vars(object) or name in HOOKS or is_generated


def _records(kind, indent):
    """The fields inside a tool's result, which are also the keys of its JSON."""
    for name, hint in typing.get_type_hints(kind).items():
        for inner in (hint, *typing.get_args(hint)):
            if not name.startswith("_") and inspect.isclass(inner) and attrs.has(inner):
                yield f"{indent}in .{name}: {', '.join(attrs.fields_dict(inner))}"
                yield from _records(inner, indent + "    ")


def _option(parameter):
    if parameter.param_type_name == "argument":
        return f"    {parameter.metavar}" + " (optional)" * (not parameter.required)
    value = "" if parameter.is_flag else " VALUE" + "..." * parameter.multiple
    default = f" = {parameter.default}" if parameter.default else ""
    return f"    {', '.join(parameter.opts)}{value}{default}" + " (required)" * parameter.required


if __name__ == "__main__":
    SNAPSHOT.write_text(snapshot(), encoding="utf-8")
