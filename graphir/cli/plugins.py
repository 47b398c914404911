"""`--import`: modules of the user's that bring custom layers, operators and passes."""

import importlib
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from graphir.errors import InputError
from graphir.host.files import note_input

_Modules = Annotated[
    list[str] | None,
    typer.Option(
        "--import",
        metavar="MODULE",
        help="A module or a .py file with custom layers, operators or a list `passes`.",
    ),
]
_PASSES: ContextVar[Any] = ContextVar("passes", default=None)


def imported_passes() -> dict[str, Any]:
    """The option of `compile` that the imported modules ask for, if they do."""
    return {} if (passes := _PASSES.get()) is None else {"passes": passes}


def with_imports(command: Callable[..., None]) -> Callable[..., None]:
    """The command with `--import` among its options."""

    @wraps(command)
    def importing(*, modules: list[str] | None, **options: Any) -> None:
        token = _PASSES.set(_passes_of([_imported(name) for name in modules or ()]))
        try:
            command(**options)
        finally:
            _PASSES.reset(token)

    signature = inspect.signature(command, eval_str=True)
    kind = inspect.Parameter.KEYWORD_ONLY
    option = inspect.Parameter("modules", kind, default=None, annotation=_Modules)
    parameters = [*signature.parameters.values(), option]
    vars(importing)["__signature__"] = signature.replace(parameters=parameters)
    importing.__annotations__ = {each.name: each.annotation for each in parameters}
    return importing


def _imported(given: str) -> ModuleType:
    """A file is imported under its own name, by which .gir files know its layers."""
    file = Path(given).absolute() if given.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"--import {given}: there is no such file")
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        module = importlib.import_module(file.stem if file else given)
    except Exception as error:
        raise InputError(f"--import {given}: {type(error).__name__}: {error}") from error
    source = getattr(module, "__file__", None)
    if file and not (source and file.samefile(source)):
        raise InputError(f"--import {given}: another module is called {file.stem!r}; rename yours")
    if source:
        note_input(Path(source))
    return module


def _passes_of(modules: list[ModuleType]) -> Any:
    # `from graphir import passes` is no list of them.
    found = {each.__name__: getattr(each, "passes", None) for each in modules}
    lists = {name: x for name, x in found.items() if not isinstance(x, ModuleType | None)}
    if len(lists) > 1:
        raise InputError(f"only one module may set `passes`, but {' and '.join(lists)} do")
    return next(iter(lists.values()), None)
