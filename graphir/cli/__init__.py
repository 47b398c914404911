"""The `graphir` command."""

from graphir.cli.commands import main as main
