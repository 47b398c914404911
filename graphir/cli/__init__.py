"""The `graphir` command."""

from graphir.cli.commands import main

__all__ = ["main"]
