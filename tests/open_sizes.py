"""Tells whether a model really keeps its sizes open."""

from graphir.runtime.specialiser import Specialiser


def fixed_because(model):
    """Why the model, or any of its bodies, has programs for particular sizes or values."""
    return _reasons(model._source) if isinstance(model._source, Specialiser) else []


def _reasons(specialiser):
    programs = (getattr(case, "program", None) for case in specialiser._cases.values())
    parts = (part for program in programs for part in getattr(program, "parts", ()))
    return [*specialiser.reasons, *(why for part in parts for why in _reasons(part._specialiser))]
