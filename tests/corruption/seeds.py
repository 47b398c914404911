"""Small models of our own, as a start for damage."""

import numpy as np

import graphir as gi
from graphir.testing.layer_cases import CASES
from tests.frontends.armnn.cases import CASES as ARMNN_CASES
from tests.frontends.onnx.files import floats, ints, noise, parse
from tests.frontends.tflite.writer import Writer

_ONNX_IMAGES = """(float[N, 2, 6, 6] x) => (y) {
    a = Conv<pads = [1, 1, 1, 1], strides = [2, 2], dilations = [1, 1], group = 1>(x, filters)
    b = local.Gate<alpha = 0.2>(a)
    c = Resize<mode = "linear", antialias = 1>(b, "", scales)
    d = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 0, 1], ceil_mode = 1>(c)
    e = ConvTranspose<strides = [2, 1]>(d, filters)
    f = Pad<mode = "reflect">(e, pads)
    g = LRN<size = 3>(f)
    q = QuantizeLinear(g, step)
    h = DequantizeLinear(q, step)
    i = Reshape(h, rows)
    y = Softmax<axis = 1>(i)
}
<domain: "local", opset_import: ["": 18]>
Gate <alpha> (x) => (y) { t = LeakyRelu<alpha: float = @alpha>(x)  y = Mish(t) }"""

_ONNX_SEQUENCES = """(int64[5, 1] x) => (y, at) {
    a = Gather<axis = 0>(table, x)
    b = LSTM<hidden_size = 2, direction = "forward">(a, w, r)
    shape = Shape(b)
    steps = Gather(shape, zero)
    ramp = Range(zero, steps, one)
    times = Cast<to = 1>(ramp)
    c = Tile(b, repeats)
    d = Slice(c, starts, ends, axes)
    is_long = Greater(steps, one)
    e = If(is_long) <
        then_branch = long () => (p) { p = Einsum<equation = "tabu,t->ut">(d, times) },
        else_branch = short () => (d) {}
    >
    f = LayerNormalization<axis = -1, epsilon = 0.001>(e, times)
    y, at = TopK<axis = -1>(f, k)
}"""


def write_seeds(folder):
    """Returns the paths of some ONNX, TFLite and Arm NN files."""
    images = {"filters": noise(4, 2, 3, 3), "scales": floats(1, 1, 2, 1.5), "rows": ints(2, -1)}
    images |= {"pads": ints(0, 0, 1, 2, 0, 0, 0, 1), "step": np.float32(0.1)}
    sequences = {"table": noise(7, 3), "w": noise(1, 8, 3), "r": noise(1, 8, 2), "k": ints(2)}
    sequences |= {"zero": np.int64(0), "one": np.int64(1), "repeats": ints(1, 1, 1, 3)}
    sequences |= {"starts": ints(1), "ends": ints(5), "axes": ints(3)}
    files = {
        "images.onnx": parse(_ONNX_IMAGES, **images).SerializeToString(),
        "sequences.onnx": parse(_ONNX_SEQUENCES, **sequences).SerializeToString(),
        "codes.tflite": _tflite_codes(),
        "floats.tflite": _tflite_floats(),
        "codes.armnn": ARMNN_CASES["quantized_products"]().pack(),
        "floats.armnn": ARMNN_CASES["movement"]().pack(),
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in files]


def write_layer_seeds(folder):
    """Returns the paths of .gir files that hold one layer each, of every class."""
    cases = {type(case.layer).__name__: case for case in CASES.values()}
    for name, case in cases.items():
        gi.save(case()[0], folder / f"{name}.gir")
    return [folder / f"{name}.gir" for name in cases]


def as_gir(path, folder):
    gi.save(gi.load(path), saved := folder / f"{path.stem}.gir")
    return saved


def _tflite_codes():
    w, strides = Writer(), {"stride_h": 1, "stride_w": 2}
    x = w.input([1, 6, 9, 2], "int8", scale=0.5, zero_point=3)
    a, b, c, d, y = (w.tensor("int8", scale=2, zero_point=-1) for _ in range(5))
    filters = w.constant(np.ones((3, 2, 2, 2), np.int8), scale=[1, 2, 3])
    options = {"fused_activation_function": 1, "dilation_h_factor": 2, **strides}
    w.operator("CONV_2D", [x, filters, w.constant([1, 2, 3])], [a], "Conv2DOptions", **options)
    taps = w.constant(np.ones((1, 3, 3, 3), np.int8), scale=0.1)
    w.operator("DEPTHWISE_CONV_2D", [a, taps], [b], "DepthwiseConv2DOptions", **strides)
    window = {"filter_height": 2, "filter_width": 3, **strides}
    w.operator("AVERAGE_POOL_2D", [b], [c], "Pool2DOptions", **window)
    w.operator("ADD", [c, c], [d])
    w.operator("RESHAPE", [d, w.constant([1, -1])], [y])
    return w.finish(w.apply("SOFTMAX", [w.apply("DEQUANTIZE", [y])], "SoftmaxOptions", beta=1))


def _tflite_floats():
    w = Writer()
    x = w.apply("PAD", [w.input([None, 3, 4, 2]), w.constant([[0, 0], [1, 1], [2, 0], [0, 0]])])
    x = w.apply("RESIZE_BILINEAR", [x, w.constant([4, 5])])
    inputs = [w.constant([1, 8, 10, 3]), w.constant(noise(3, 2, 2, 2)), x]
    x = w.apply("TRANSPOSE_CONV", inputs, "TransposeConvOptions", stride_h=2, stride_w=2)
    x = w.apply("STRIDED_SLICE", [x, *map(w.constant, ([0, 1, 1, 0], [1, 7, 9, 3], [1, 2, 3, 1]))])
    x = w.apply("GATHER", [x, w.constant([2, 0])], "GatherOptions", axis=1)
    branch = w.subgraph()
    branch.graph.outputs = [branch.apply("MEAN", [branch.input([1]), branch.constant([1, 2])])]
    branches = {"then_subgraph_index": branch.index, "else_subgraph_index": branch.index}
    x = w.apply("IF", [w.constant([True]), x], "IfOptions", **branches)
    return w.finish(w.apply("FULLY_CONNECTED", [x, w.constant(noise(4, 3)), None]))
