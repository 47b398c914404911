"""Lets a command take several options as one argument, so that they are declared once."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, get_args


class OptionGroup:
    """A subclass's `__init__` declares the options, as a command does."""


class Without(frozenset[str]):
    """In `Annotated[Group, Without(names)]`, the options that a command does not offer."""


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """typer reads a signature, so each group is spelt out in that."""
    groups: dict[str, tuple[type, Collection[str]]] = {}
    parameters = []
    for each in inspect.signature(command).parameters.values():
        kind, *notes = get_args(each.annotation) or [each.annotation]
        if not (type(kind) is type and issubclass(kind, OptionGroup)):
            parameters.append(each)
            continue
        left_out = {name for note in notes for name in note}
        own = {k: v for k, v in inspect.signature(kind).parameters.items() if k not in left_out}
        groups[each.name] = kind, own
        parameters += (option.replace(kind=each.kind) for option in own.values())

    @functools.wraps(command)
    def run(**given: Any) -> None:
        made = {
            name: kind(**{option: given.pop(option) for option in own})
            for name, (kind, own) in groups.items()
        }
        command(**given, **made)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
