"""Links exported models into a C program, and runs that here or under qemu."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from graphir import tools
from tests.machines import IS_ARM

# Each tensor ends at a page that nothing may touch.
PRELUDE = """
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
static void *fenced(size_t bytes) {
    size_t page = sysconf(_SC_PAGESIZE), room = (bytes + page - 1) / page * page;
    char *block = mmap(0, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(block + room, page, PROT_NONE);
    return block + room - bytes;
}
"""


def require(program):
    """CI installs every program that these tests need, so there a missing one is a failure."""
    if (path := shutil.which(program)) is None:
        (pytest.fail if os.environ.get("GRAPHIR_TEST_ALL") else pytest.skip)(f"needs {program}")
    return path


def toolchain(target):
    """The compiler's command, and what goes before the program's."""
    if IS_ARM or not (target or "").startswith(("neon", "aarch64")):
        return [require("cc")], []
    return [require("aarch64-linux-gnu-gcc"), "-static"], [require("qemu-aarch64"), "-cpu", "max"]


def run_exported(folder, jobs, target=None, **options):
    """Runs each (model, list of input dicts), and returns its list of (status, output dict)."""
    compiler, launcher = toolchain(target)
    exports = [
        tools.export(model, folder / f"m{at}.o", calls[0], target=target, **options)
        for at, (model, calls) in enumerate(jobs)
    ]
    includes = "".join(f'#include "{each.header.name}"\n' for each in exports)
    body = "".join(_calls(each, len(calls)) for each, (_, calls) in zip(exports, jobs, strict=True))
    (folder / "main.c").write_text(f"{PRELUDE}{includes}int main(void) {{\n{body}}}\n")
    objects = [each.object_file for each in exports]
    subprocess.run(
        [*compiler, "-Werror", "-Wl,--fatal-warnings", "main.c", *objects, "-o", "main"],
        cwd=folder,
        check=True,
    )
    fed = b"".join(
        np.asarray(call[name], info.dtype).tobytes()
        for each, (_, calls) in zip(exports, jobs, strict=True)
        for call in calls
        for name, info in each.inputs.items()
    )
    done = subprocess.run([*launcher, folder / "main"], input=fed, capture_output=True, check=True)
    data = memoryview(done.stdout)

    def take(shape, dtype):
        nonlocal data
        array = np.frombuffer(data, dtype, int(np.prod(shape))).reshape(shape)
        data = data[array.nbytes :]
        return array

    return [
        [
            (int(take((), np.int32)), {n: take(i.shape, i.dtype) for n, i in each.outputs.items()})
            for _ in calls
        ]
        for each, (_, calls) in zip(exports, jobs, strict=True)
    ]


def _calls(export, count):
    macro, sizes = export.name.upper(), [*export.inputs.values(), *export.outputs.values()]
    tensors = [(f"t{at}", info.nbytes) for at, info in enumerate(sizes)]
    arguments = ", ".join(name for name, _ in tensors)
    reads, writes = tensors[: len(export.inputs)], tensors[len(export.inputs) :]
    has_state = f"{macro}_STATE_BYTES" in export.header.read_text()
    state = f"void *state = fenced({macro}_STATE_BYTES); {export.name}_reset(state);"
    return f"""{{
        void *arena = fenced({macro}_ARENA_BYTES); {state * has_state}
        {"".join(f"void *{name} = fenced({size});" for name, size in tensors)}
        for (int call = 0; call < {count}; call++) {{
            {"".join(f"if (fread({name}, 1, {n}, stdin) != {n}) return 2;" for name, n in reads)}
            int status = {export.name}_run(arena, {"state, " * has_state}{arguments});
            fwrite(&status, 4, 1, stdout);
            {"".join(f"fwrite({name}, 1, {size}, stdout);" for name, size in writes)}
        }}
    }}\n"""
