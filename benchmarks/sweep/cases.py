"""What is swept: the ONNX operators that between them reach every layer that ONNX can express."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.sweep.operators import Call, Case, Data, Fed

FLOATS = ("float32", "float16", "float64")
NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")
INTEGERS = ("int32", "int64", "uint8")
ANY = (*NUMBERS, "bool")
CODES = ("uint8", "int8")
SCALE = np.float32(0.02)


def each(names: str, types: Sequence[str], make: Callable[..., Call], **more: int) -> list[Case]:
    """A case for each of the names, which commas separate."""
    return [Case(name.strip(), types, make, **more) for name in names.split(",")]


def vector(**settings: Any) -> Callable[..., Call]:
    return lambda d, size=50_000: Call(d.fed(size), **settings)


def matrix(*operands: Any, **settings: Any) -> Callable[..., Call]:
    return lambda d, rows=128, columns=384: Call(d.fed(rows, columns), *operands, **settings)


def image(*operands: Any, **settings: Any) -> Callable[..., Call]:
    def make(d: Data, n: int = 1, c: int = 32, h: int = 28, w: int = 28) -> Call:
        return Call(d.fed(n, c, h, w), *operands, **settings)

    return make


def elementwise() -> Iterator[Case]:
    def two(d: Data, size: int = 50_000) -> Call:
        return Call(d.fed(size), d.fed(size))

    yield from each(
        "Exp, Log, Sqrt, Reciprocal, Erf, Tanh, Sigmoid, Softplus, Gelu, Elu, LeakyRelu, Mish, "
        "HardSigmoid, HardSwish, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Atanh, "
        "Floor, Ceil, Round, IsNaN",
        FLOATS,
        vector(),
    )
    yield from each("Abs, Neg, Sign, Relu", NUMBERS, vector())
    yield from each("Not", ["bool"], vector())
    yield from each("Add, Mul, Div, Max, Less, Equal", NUMBERS, two)
    yield Case("Pow", NUMBERS, lambda d, size=50_000: Call(d.fed(size), Fed(d.weights(size) % 4)))
    yield from each("Mod, BitwiseAnd", INTEGERS, two)
    yield from each("And", ["bool"], two)
    yield Case("Mod fmod", FLOATS, lambda d, size=50_000: Call(d.fed(size), d.fed(size), fmod=1))
    yield Case("Pow 1.5", FLOATS, lambda d, size=50_000: Call(d.fed(size), d.number(1.5)))
    yield Case("Clip", NUMBERS, lambda d, size=50_000: Call(d.fed(size), d.number(0), d.number(6)))
    for name, to in {"float32": 1, "uint8": 2, "int64": 7, "float16": 10}.items():
        yield Case(f"Cast to {name}", ANY, vector(to=to))
    yield Case(
        "Add column", NUMBERS, lambda d, rows=4096, c=3: Call(d.fed(rows, c), d.fed(rows, 1))
    )
    yield Case("PRelu", FLOATS, lambda d, c=32, s=784: Call(d.fed(1, c, s), d.weights(c, 1)))
    yield Case(
        "Where",
        NUMBERS,
        lambda d, size=50_000: Call(d.fed(size, dtype="bool"), d.fed(size), d.fed(size)),
    )
    yield Case(
        "QuantizeLinear",
        CODES,
        lambda d, size=50_000: Call(d.fed(size, dtype="float32"), SCALE, d.number(3)),
    )
    yield Case(
        "DequantizeLinear", CODES, lambda d, size=50_000: Call(d.fed(size), SCALE, d.number(3))
    )
    yield Case("DynamicQuantizeLinear", ["float32"], matrix(outputs=3))
    yield from each(
        "com.microsoft.QLinearAdd, com.microsoft.QLinearMul",
        CODES,
        lambda d, size=50_000: Call(d.fed(size), *_code(d), d.fed(size), *_code(d), *_code(d)),
    )


def movement() -> Iterator[Case]:
    yield Case("Transpose", ANY, matrix())
    yield Case("Transpose to NHWC", ANY, image(perm=[0, 2, 3, 1]))
    yield Case("Reshape", ANY, matrix([-1]))
    yield Case("Slice every other", ANY, matrix([0], [1 << 30], [1], [2]))
    yield Case("Slice backward", ANY, matrix([-1], [-(1 << 30)], [1], [-1]))
    yield Case("Split", ANY, matrix(outputs=4, num_outputs=4, axis=1))
    yield Case("Trilu", FLOATS, matrix())
    yield Case("DepthToSpace", FLOATS, image(blocksize=2))
    yield Case("SpaceToDepth", FLOATS, image(blocksize=2))
    for mode in "constant", "reflect", "edge":
        yield Case(f"Pad {mode}", NUMBERS, image([0, 0, 2, 2] * 2, mode=mode))
    yield Case(
        "Concat",
        ANY,
        lambda d, parts=4, rows=128, c=96: Call(*(d.fed(rows, c) for _ in range(parts)), axis=1),
    )
    yield Case("Tile", ANY, lambda d, rows=128, c=48, times=8: Call(d.fed(rows, c), [1, times]))
    yield Case("Expand", ANY, lambda d, rows=128, c=384: Call(d.fed(rows, 1), [rows, c]))
    for mode in "nearest", "linear", "cubic":
        types = (*FLOATS, "uint8") if mode != "cubic" else FLOATS
        yield Case(f"Resize {mode}", types, image(None, np.array([1, 1, 2, 2], "f"), mode=mode))
    yield Case(
        "Resize antialias",
        FLOATS,
        lambda d, h=240, w=320: Call(
            d.fed(1, 3, h, w), None, None, [1, 3, 64, 64], mode="linear", antialias=1
        ),
    )
    yield Case(
        "Resize down",
        FLOATS,
        lambda d, side=200: Call(
            d.fed(1, 3, side, side), None, None, [1, 3, 16, 16], mode="linear"
        ),
    )
    yield Case(
        "GridSample",
        FLOATS,
        lambda d, c=16, h=28, w=28: Call(d.fed(1, c, h, w), d.fed(1, h, w, 2)),
    )


def indexing() -> Iterator[Case]:
    yield Case(
        "Gather rows",
        ANY,
        lambda d, rows=2000, c=384, picks=128: Call(d.fed(rows, c), d.indices(rows, picks)),
    )
    yield Case(
        "Gather columns",
        ANY,
        lambda d, rows=128, c=384, picks=100: Call(d.fed(rows, c), d.indices(c, picks), axis=1),
    )
    yield Case(
        "GatherElements",
        ANY,
        lambda d, rows=128, c=384: Call(d.fed(rows, c), d.indices(c, rows, c), axis=1),
    )
    yield Case(
        "GatherND",
        ANY,
        lambda d, picks=2000, c=4: Call(d.fed(100, 100, c), d.indices(100, picks, 2)),
    )
    yield Case(
        "ScatterElements add",
        NUMBERS,
        lambda d, rows=128, c=384: Call(
            d.fed(rows, c), d.indices(c, rows, c), d.fed(rows, c), axis=1, reduction="add"
        ),
    )
    yield Case(
        "ScatterND",
        NUMBERS,
        lambda d, rows=128, c=96: Call(
            d.fed(4 * rows, c), Fed(3 * np.arange(rows)[:, None]), d.fed(rows, c)
        ),
    )
    yield Case(
        "OneHot",
        ["float32", "int64"],
        lambda d, rows=128, depth=384: Call(
            d.indices(depth, rows), depth, np.array([0, 1], d.dtype)
        ),
    )
    yield Case(
        "ReverseSequence",
        FLOATS,
        lambda d, steps=64, n=4, c=128: Call(d.fed(steps, n, c), d.indices(steps, n)),
    )


def reductions() -> Iterator[Case]:
    for name in "ReduceSum", "ReduceMax":
        yield Case(f"{name} of rows", NUMBERS, matrix([1]))
        yield Case(f"{name} of columns", NUMBERS, matrix([0]))
        yield Case(f"{name} of all", NUMBERS, matrix())
    yield from each("ReduceMean, ReduceProd, ReduceL2, ReduceLogSumExp", FLOATS, matrix([1]))
    for axis, name in enumerate(["columns", "rows"]):
        yield Case(f"ArgMax of {name}", NUMBERS, matrix(axis=axis))
        yield Case(f"CumSum of {name}", (*FLOATS, "int32", "int64"), matrix(axis))
        yield from each(f"Softmax of {name}, LogSoftmax of {name}", FLOATS, matrix(axis=axis))
    yield Case("ReduceSum of long columns", FLOATS, lambda d, n=400: Call(d.fed(n, 1024), [0]))
    yield Case("CumSum of one row", FLOATS, lambda d, size=20_000: Call(d.fed(size), 0))
    yield Case("Softmax of one row", FLOATS, lambda d, size=50_000: Call(d.fed(1, size)))
    yield Case(
        "TopK", NUMBERS, lambda d, rows=1, n=50_000, k=100: Call(d.fed(rows, n), [k], outputs=2)
    )
    yield Case(
        "TopK of short rows",
        NUMBERS,
        lambda d, rows=512, n=64, k=4: Call(d.fed(rows, n), [k], outputs=2),
    )
    yield Case("TopK sort", NUMBERS, lambda d, rows=4, n=2000: Call(d.fed(rows, n), [n], outputs=2))
    yield Case("TopK of columns", FLOATS, matrix([8], axis=0, outputs=2))


def normalizations() -> Iterator[Case]:
    def by_channel(count: int, **settings: Any) -> Callable[..., Call]:
        return lambda d, n=1, c=32, pixels=784: Call(
            d.fed(n, c, pixels), *(d.weights(c) for _ in range(count)), **settings
        )

    def by_row(d: Data, rows: int = 128, c: int = 384) -> Call:
        return Call(d.fed(rows, c), d.weights(c))

    yield Case("BatchNormalization", FLOATS, by_channel(4))
    yield Case("InstanceNormalization", FLOATS, by_channel(2))
    yield Case("GroupNormalization", FLOATS, by_channel(2, num_groups=8))
    yield from each("LayerNormalization, RMSNormalization", FLOATS, by_row, opset=23)
    yield Case("LpNormalization", FLOATS, matrix())
    yield Case("LRN", FLOATS, lambda d, c=64, h=14, size=5: Call(d.fed(1, c, h, h), size=size | 1))


def pools() -> Iterator[Case]:
    for name, types in {"MaxPool": (*FLOATS, *CODES), "AveragePool": FLOATS}.items():
        yield Case(name, types, image(kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
        yield Case(
            f"{name} wide",
            types,
            lambda d, c=8, side=64, k=5: Call(
                d.fed(1, c, side, side), kernel_shape=[k, k], pads=[k // 2] * 4
            ),
        )
        yield Case(
            f"{name} 1-D",
            types,
            lambda d, c=1, n=16_000, k=40: Call(d.fed(1, c, n), kernel_shape=[k]),
        )
        yield Case(
            f"{name} 1-D in steps",
            types,
            lambda d, c=8, n=16_000, k=160: Call(d.fed(1, c, n), kernel_shape=[k], strides=[k]),
        )
        yield Case(
            f"{name} 3-D",
            types,
            lambda d, c=16, depth=8, k=2: Call(
                d.fed(1, c, depth, 28, 28), kernel_shape=[2, k, k], strides=[2, 2, 2]
            ),
        )
    yield Case("MaxPool with indices", FLOATS, image(kernel_shape=[2, 2], outputs=2))
    yield Case("LpPool", FLOATS, image(kernel_shape=[3, 3]))
    yield from each("GlobalAveragePool, GlobalMaxPool", FLOATS, image())
    yield Case(
        "com.microsoft.QLinearAveragePool",
        CODES,
        lambda d, c=8, side=64, k=3: Call(
            d.fed(1, c, side, side), *_code(d), *_code(d), kernel_shape=[k, k]
        ),
    )
    yield Case(
        "Col2Im",
        FLOATS,
        lambda d, c=16, h=32, k=3: Call(
            d.fed(1, c * k * k, (h - k + 1) * (33 - k)), [h, 32], [k, k]
        ),
    )
    yield Case(
        "Col2Im overlap-add",
        FLOATS,
        lambda d, frames=100, hop=64: Call(
            d.fed(1, 4 * hop, frames), [1, (frames + 3) * hop], [1, 4 * hop], strides=[1, hop]
        ),
    )


def products() -> Iterator[Case]:
    def conv(d: Data, n: int = 1, c: int = 32, o: int = 32, h: int = 28, k: int = 3) -> Call:
        return Call(d.fed(n, c, h, 28), d.signed(o, c, k, 3), pads=[k // 2, 1] * 2)

    def depthwise(d: Data, c: int = 64, h: int = 28, k: int = 3) -> Call:
        return Call(d.fed(1, c, h, 28), d.signed(c, 1, k, k), group=c, pads=[k // 2] * 4)

    def upward(d: Data, c: int = 16, o: int = 8, h: int = 8, s: int = 2) -> Call:
        return Call(d.fed(1, c, h, 8), d.signed(c, o, 2 * s, 2 * s), strides=[s, s])

    yield Case("Conv", FLOATS, conv)
    yield Case("Conv depthwise", FLOATS, depthwise)
    yield Case(
        "Conv 1-D",
        FLOATS,
        lambda d, c=16, n=1000, k=7, dilation=3: Call(
            d.fed(1, c, n), d.signed(32, c, k), dilations=[dilation]
        ),
    )
    yield Case(
        "Conv 1-D depthwise",
        FLOATS,
        lambda d, c=32, n=1000, k=31: Call(d.fed(1, c, n), d.signed(c, 1, k), group=c),
    )
    yield Case(
        "Conv grouped",
        FLOATS,
        lambda d, groups=8, c=4: Call(
            d.fed(1, groups * c, 28, 28), d.signed(groups * c, c, 3, 3), group=groups
        ),
    )
    yield Case(
        "Conv 3-D",
        FLOATS,
        lambda d, c=8, depth=8: Call(d.fed(1, c, depth, 16, 16), d.signed(16, c, 3, 3, 3)),
    )
    yield Case(
        "Conv 3-D depthwise",
        FLOATS,
        lambda d, c=16, depth=8: Call(d.fed(1, c, depth, 16, 16), d.signed(c, 1, 3, 3, 3), group=c),
    )
    yield Case("ConvTranspose", FLOATS, upward)
    yield Case(
        "ConvTranspose 1-D",
        FLOATS,
        lambda d, c=64, o=1, n=100, s=64: Call(d.fed(1, c, n), d.signed(c, o, 4 * s), strides=[s]),
    )
    yield Case(
        "ConvTranspose depthwise",
        FLOATS,
        lambda d, c=21, h=8, s=4: Call(
            d.fed(1, c, h, 8), d.signed(c, 1, 2 * s, 2 * s), strides=[s, s], group=c
        ),
    )
    matrices = (*FLOATS, "int32", "int64")
    yield Case("MatMul", matrices, lambda d, m=64, k=128, n=128: Call(d.fed(m, k), d.fed(k, n)))
    yield Case(
        "MatMul small",
        matrices,
        lambda d, batch=512, m=4: Call(d.fed(batch, m, 4), d.fed(batch, 4, 4)),
    )
    yield Case("MatMul large", matrices, lambda d: Call(d.fed(384, 512), d.fed(512, 512)))
    yield Case("MatMul by weights", matrices, lambda d: Call(d.fed(384, 512), d.weights(512, 512)))
    yield Case(
        "Gemm computed", FLOATS, lambda d, m=1: Call(d.fed(m, 512), d.fed(512, 512), transB=1)
    )
    yield Case(
        "Conv 1-D grouped",
        FLOATS,
        lambda d, n=200, k=15: Call(d.fed(1, 256, n), d.signed(256, 16, k), group=16),
    )
    yield Case("MatMul to a vector", FLOATS, lambda d, m=256, k=256: Call(d.fed(m, k), d.fed(k)))
    yield Case(
        "Gemm", FLOATS, lambda d, m=1, k=512, n=512: Call(d.fed(m, k), d.signed(n, k), transB=1)
    )
    yield Case(
        "MatMulInteger",
        CODES,
        lambda d, m=64, k=256, n=256: Call(d.fed(m, k), d.weights(k, n, dtype="int8") // 2),
    )
    yield Case(
        "QLinearConv",
        CODES,
        lambda d, c=32, o=32, h=28: Call(
            *(d.fed(1, c, h, 28), *_code(d)),
            *(d.weights(o, c, 3, 3, dtype="int8") // 2, SCALE, np.int8(0)),
            *(np.float32(c), d.number(0)),
        ),
    )
    yield Case(
        "Attention",
        FLOATS,
        lambda d, heads=4, q=64, kv=64, c=32: Call(*(d.fed(1, heads, n, c) for n in (q, kv, kv))),
        opset=23,
    )
    for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        yield Case(name, FLOATS, _recurrent(gates))


def spectra() -> Iterator[Case]:
    yield Case("DFT", FLOATS, lambda d, rows=4, n=1024: Call(d.fed(rows, n, 2)))
    yield Case("DFT real", FLOATS, lambda d, rows=1, n=4096: Call(d.fed(rows, n, 1), onesided=1))
    yield Case("DFT odd", FLOATS, lambda d, rows=4, n=997: Call(d.fed(rows, n, 2), inverse=1))
    yield Case(
        "STFT",
        FLOATS,
        lambda d, n=16_000, frame=512: Call(d.fed(1, n, 1), frame // 4, d.weights(frame)),
    )


def selections() -> Iterator[Case]:
    def suppression(d: Data, boxes: int = 1000, classes: int = 4, most: int = 50) -> Call:
        starts = d.weights(1, boxes, 2)
        corners = np.concatenate([starts, starts + d.weights(1, boxes, 2) / 8], axis=2)
        return Call(Fed(corners), d.fed(1, classes, boxes), [most], d.number(0.5), d.number(0.3))

    def regions(d: Data, c: int = 32, boxes: int = 20) -> Call:
        corners = np.sort(d.weights(boxes, 2, 2) * 28, axis=1).reshape(boxes, 4)
        sizes = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
        return Call(d.fed(1, c, 28, 28), Fed(corners), d.indices(1, boxes), **sizes)

    yield Case("NonMaxSuppression", ["float32"], suppression)
    yield Case("RoiAlign", FLOATS, regions)
    yield Case("NonZero", ["bool", "float32"], matrix())
    yield Case("Compress", FLOATS, lambda d, n=50_000: Call(d.fed(n), d.fed(n, dtype="bool")))
    yield Case("Unique", ["int64", "float32"], vector(outputs=4))


def _code(d: Data) -> tuple[Any, Any]:
    return SCALE, d.number(3)


def _recurrent(gates: int) -> Callable[..., Call]:
    def make(d: Data, steps: int = 20, n: int = 1, c: int = 64, units: int = 64) -> Call:
        weights = (d.signed(1, gates * units, depth) for depth in (c, units))
        return Call(d.fed(steps, n, c), *weights, hidden_size=units)

    return make


FAMILIES = (
    elementwise,
    movement,
    indexing,
    reductions,
    normalizations,
    pools,
    products,
    spectra,
    selections,
)
CASES = [case for family in FAMILIES for case in family()]
