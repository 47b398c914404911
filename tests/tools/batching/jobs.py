"""A model and items whose right results are plain to see."""

import numpy as np

import graphir as gi


def times(factor):
    b = gi.GraphBuilder()
    b.output("y", b.input("x", (1, 2, 2, 3)) * factor)
    return b.build()


def item(number):
    return np.full((1, 2, 2, 3), number, np.float32)


def fill(folder, count):
    folder.mkdir()
    for number in range(count):
        np.save(folder / f"{number:03}.npy", item(number))
    return folder


def results(folder):
    """The first number of each result, by its item."""
    found = {}
    for path in folder.rglob("*.npz"):
        with np.load(path) as arrays:
            found[path.relative_to(folder).as_posix().removesuffix(".npz")] = arrays["y"].flat[0]
    return found


def doubled(count):
    return {f"{number:03}.npy": 2 * number for number in range(count)}


def identities(folder):
    """A result that is written again gets another."""
    return {p.name: (p.stat().st_ino, p.stat().st_mtime_ns) for p in folder.glob("*.npz")}
