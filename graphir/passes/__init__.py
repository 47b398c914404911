"""Passes: functions that edit a graph. `docs/passes.md` shows how to write one."""

from graphir.passes.checking import checked
from graphir.passes.pipeline import default_passes
from graphir.rewriting.pattern import Pattern
from graphir.rewriting.rules import Pass, Rewriter, Rule, rewrite_pass, rule, takes_symbols

__all__ = [
    "Pass",
    "Pattern",
    "Rewriter",
    "Rule",
    "checked",
    "default_passes",
    "rewrite_pass",
    "rule",
    "takes_symbols",
]
