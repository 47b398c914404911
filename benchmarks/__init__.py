"""Races graphir against other runtimes: `python -m benchmarks --help`."""
