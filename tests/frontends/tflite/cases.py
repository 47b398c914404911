"""Seeded one-operator files, and their comparison with LiteRT."""

import zlib

import numpy as np

from tests.frontends.tflite.writer import Writer, run_graphir, run_litert

SEEDS = range(6)


class Case(Writer):
    """A Writer that draws its inputs' data. A type such as "qint8" is a quantized one."""

    def __init__(self, name, seed, folder):
        super().__init__()
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        self.folder = folder
        self.feeds = []
        self._is_open = seed == SEEDS[-1]
        self._scale, self._zero_point = self.rng.uniform(0.01, 0.5), self.between(0, 100)

    def between(self, low, high):
        """A whole number; `high` is included."""
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def shape(self, lowest_rank=1, highest_rank=4):
        return [self.between(1, 5) for _ in range(self.between(lowest_rank, highest_rank))]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def broadcast_pair(self):
        """Two shapes that broadcast, either of which may have the lower rank."""
        full = self.shape(0)
        shapes = [[self.pick(size, size, 1) for size in full] for _ in range(2)]
        shapes[0] = shapes[0][self.between(0, len(full)) :]
        return shapes[:: self.pick(1, -1)]

    def numbers(self, shape, dtype="float32", low=None, high=None):
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.startswith("float"):
            low, high = (-8, 8) if low is None else (low, high)
            return np.asarray(self.rng.uniform(low, high, shape), dtype)
        dtype = dtype.removeprefix("q")
        if low is None:
            low, high = max(np.iinfo(dtype).min, -500), min(np.iinfo(dtype).max, 500)
        return np.asarray(self.rng.integers(low, high, shape, endpoint=True), dtype)

    def feed(self, data, dtype=None):
        """An input that is fed `data`."""
        self.feeds.append(data)
        self.graph.inputs.append(self.result(dtype or data.dtype.name, data.shape))
        return self.graph.inputs[-1]

    def random(self, shape, dtype="float32", low=None, high=None):
        return self.feed(self.numbers(shape, dtype, low, high), dtype)

    def weights(self, *shape):
        return self.constant(self.numbers(shape, "float32", -1, 1))

    def integers(self, numbers, dtype="int32"):
        return self.constant(np.array(numbers, dtype))

    def quantization(self, dtype):
        """All quantized tensors of a case share their scale and zero point."""
        if not dtype.startswith("q"):
            return {}
        return {"scale": self._scale, "zero_point": 0 if dtype == "qint16" else self._zero_point}

    def result(self, dtype, shape=()):
        return self.tensor(dtype.removeprefix("q"), shape, **self.quantization(dtype))

    def check(self, kind, inputs, options=None, *, gives="float32", reference=True, **fields):
        """Adds the last operator, whose outputs are of the types `gives`, and runs the file."""
        outputs = [self.result(dtype) for dtype in np.atleast_1d(gives).tolist()]
        self.operator(kind, inputs, outputs, options, **fields)
        self.compare(*outputs, reference=reference)

    def compare(self, *outputs, reference=True):
        data = self.finish(*outputs)
        expected = run_litert(data, self.feeds, reference)
        if self._is_open:
            self._open_sizes()
            data = self.finish(*outputs)
        assert_same(run_graphir(data, self.feeds, self.folder), expected)

    def _open_sizes(self):
        """All but the last of each input's, with the 1s that converters store for them."""
        for tensor in (self.graph.tensors[index] for index in self.graph.inputs):
            count = max(len(tensor.shape) - 1, 0)
            tensor.shapeSignature = [-1] * count + tensor.shape[count:]
            tensor.shape = [1] * count + tensor.shape[count:]


def assert_same(outputs, expected, tolerance=1e-5):
    """Integers are equal, and floats within `tolerance` of the largest."""
    for ours, theirs in zip(outputs, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            sizes = np.abs(theirs, dtype=np.float64)
            largest = np.max(sizes, initial=0, where=sizes < 1e38)  # Not a filler, such as -max.
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
        else:
            np.testing.assert_array_equal(ours, theirs)


def typed(table):
    """(operator, type) pairs, from a table of space-separated operators and types."""
    return [
        (kind, dtype)
        for kinds, dtypes in table.items()
        for kind in kinds.split()
        for dtype in dtypes.split()
    ]
