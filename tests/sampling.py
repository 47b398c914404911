"""Samples of suites that are too long to run whole. Each commit gets another."""

import os
import subprocess
from functools import cache
from pathlib import Path


@cache
def turn():
    """GRAPHIR_TEST_TURN, or a number from the commit's hash. Outside a repository it is 0."""
    if given := os.environ.get("GRAPHIR_TEST_TURN"):
        return int(given)
    command = ["git", "-C", Path(__file__).parent, "rev-parse", "HEAD"]
    try:
        return int(subprocess.run(command, capture_output=True, check=True).stdout[:6], 16)
    except (OSError, subprocess.CalledProcessError):
        return 0


def share(cases, shares):
    """One of that many shares, and never an empty one. GRAPHIR_WHOLE_SUITES=1 gives all."""
    if os.environ.get("GRAPHIR_WHOLE_SUITES") or not cases:
        return cases
    return cases[turn() % min(shares, len(cases)) :: shares]


if __name__ == "__main__":
    print(turn())
