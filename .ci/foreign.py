"""Runs Python on this checkout as another platform would: `foreign.py windows|arm ARGS`.

`windows` is a real Windows Python under wine, and `arm` a real aarch64 Python under qemu, whose
CPU QEMU_CPU may name. `foreign.py actionlint` runs that program. Each is set up at its first use,
from conda-forge and from wheels, and kept in the user's cache. `.ci/run` installs wine and qemu.
"""

import asyncio
import compileall
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path

import platformdirs
import rattler

CHECKOUT = Path(__file__).resolve().parents[1]
CACHE = platformdirs.user_cache_path("graphir-ci")
# This Python's own version, so that the emulator can use the bytecode that this one writes.
PYTHON = "python={}.{}".format(*sys.version_info)
DEBIAN_ARM_LIBRARIES = "/usr/aarch64-linux-gnu"


def requirements() -> list[str]:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    return [*project["dependencies"], *extras["pictures"], *extras["testing"]]


def prepared(name: str, prepare: Callable[[Path], None]) -> Path:
    """A folder that is filled anew whenever this script or the requirements have changed."""
    recipe = repr([Path(__file__).read_text(), requirements(), PYTHON])
    digest, folder = hashlib.sha256(recipe.encode()).hexdigest(), CACHE / name
    if not (folder / digest).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        prepare(folder)
        (folder / digest).touch()
    return folder


def install_program(folder: Path, wanted: str, platform: rattler.Subdir) -> None:
    build = rattler.BuildString("0")
    systems = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in {"__glibc": "2.36", "__unix": "0", "__win": "10"}.items()
        if (name == "__win") == platform.is_windows
    ]

    async def install() -> None:
        platforms = [platform, rattler.Subdir("noarch")]
        found = await rattler.solve(
            ["conda-forge"], [wanted], platforms=platforms, virtual_packages=systems
        )
        await rattler.install(found, folder, platform=platform, show_progress=False)

    asyncio.run(install())


def install_wheels(folder: Path, *options: str) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
    where = ["--only-binary=:all:", "--no-warn-conflicts", f"--target={folder}"]
    subprocess.run([*pip, *where, *options, *requirements()], check=True)


def prepare_windows(folder: Path) -> None:
    install_program(folder / "python", PYTHON, rattler.Subdir("win-64"))
    # pip reads a requirement's conditions as if for this system, so it would miss colorama.
    # Later typers bring pydantic, whose library needs a newer wine than Debian 12's.
    install_wheels(
        folder / "site", "--platform=win_amd64", "--no-compile", "colorama", "typer<0.20"
    )


def prepare_arm(folder: Path) -> None:
    install_program(folder / "python", PYTHON, rattler.Subdir("linux-aarch64"))
    tags = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
    install_wheels(folder / "site", *tags, "--platform=manylinux2014_aarch64")


def windows(arguments: list[str]) -> int:
    folder = prepared("windows", prepare_windows)
    settings = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        # Python's own C library is fuller than wine's. The rest would wait for a click.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=d;mshtml=d;winedbg.exe=d",
        "WINEPATH": f"Z:{folder}/python/Library/bin",
        "PYTHONPATH": f"Z:{CHECKOUT};Z:{folder}/site",
    }
    # Windows programs take pipes for their streams, but not every kind of Unix file.
    with subprocess.Popen(
        ["wine", folder / "python/python.exe", *arguments],
        env=environment() | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        sys.stdout.buffer.write(process.communicate()[0])
    return process.returncode


def arm(arguments: list[str]) -> int:
    folder = prepared("arm", prepare_arm)
    compileall.compile_dir(CHECKOUT / "graphir", quiet=1)
    settings = {
        # Emulating these two is slow, and graphir uses neither.
        "QEMU_CPU": os.environ.get("QEMU_CPU", "max,sve=off,pauth=off"),
        "QEMU_LD_PREFIX": DEBIAN_ARM_LIBRARIES,
        "LD_LIBRARY_PATH": str(folder / "python/lib"),
        "PYTHONPATH": f"{CHECKOUT}:{folder}/site",
    }
    command = ["qemu-aarch64", folder / "python/bin/python", *arguments]
    return subprocess.run(command, env=environment() | settings).returncode


def actionlint(arguments: list[str]) -> int:
    def prepare(folder: Path) -> None:
        install_program(folder, "actionlint", rattler.Subdir.current())

    command = [prepared("actionlint", prepare) / "bin/actionlint", *arguments]
    return subprocess.run(command, cwd=CHECKOUT).returncode


def environment() -> dict[str, str]:
    """Less what describes this machine's CPU, or keeps Python from saving its bytecode."""
    local = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if name not in local}


if __name__ == "__main__":
    programs = {each.__name__: each for each in (windows, arm, actionlint)}
    if len(sys.argv) < 2 or sys.argv[1] not in programs:
        sys.exit(__doc__)
    sys.exit(programs[sys.argv[1]](sys.argv[2:]))
