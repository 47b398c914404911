"""Passes: functions that edit a graph. `docs/passes.md` shows how to write one."""

from graphir.passes.pipeline import default_passes
from graphir.rewrite import Pass, Rewriter, Rule, rewrite_pass, rule

__all__ = ["Pass", "Rewriter", "Rule", "default_passes", "rewrite_pass", "rule"]
