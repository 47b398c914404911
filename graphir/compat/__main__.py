"""`python -m graphir.compat`: runs a program with graphir in the other runtimes' place."""

import runpy
import sys
from pathlib import Path

from graphir.compat import install

_USAGE = """\
usage: python -m graphir.compat SCRIPT [ARGUMENT ...]
       python -m graphir.compat -m MODULE [ARGUMENT ...]

Runs a Python program with graphir in the place of ONNX Runtime and LiteRT."""


def main(arguments: list[str]) -> int:
    match arguments:
        case ["-h" | "--help", *_]:
            print(_USAGE)
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            install()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if Path(script).exists():
            sys.argv = arguments
            if not sys.flags.safe_path:  # As under `python SCRIPT`, its neighbours can be imported.
                sys.path[0] = str(Path(script).resolve().parent)
            install()
            runpy.run_path(script, run_name="__main__")
        case [script, *_] if not script.startswith("-"):
            print(f"{script}: no such file; check the path", file=sys.stderr)
            return 2
        case _:
            print(_USAGE, file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
