"""The tables of Arm NN's serializer, with their fields in the schema's order.

Enums' members go by graphir's names where they mean the same.
"""

from graphir.frontends.armnn.tables import Choice, Field, Fields, Scalar, Text, Union, Vector

INT, UINT, FLOAT, FLAG = Scalar("i"), Scalar("I"), Scalar("f", 0.0), Scalar("?", False)
INTS, UINTS = Vector("i4"), Vector("u4")
_ONE, _ON = Scalar("I", 1), Scalar("?", True)


def _each(names: str, field: Field) -> dict[str, Field]:
    return dict.fromkeys(names.split(), field)


def _choice(names: str, default: int = 0) -> Choice:
    return Choice(names.split(), default)


def _layout(default: str) -> dict[str, Field]:
    names = ["NHWC", "NCHW", "NDHWC", "NCDHW"]
    return {"layout": Choice(names, names.index(default))}


TENSOR_INFO: Fields = {
    "shape": UINTS,
    "type": _choice(
        "Float16 Float32 QuantisedAsymm8 Signed32 Boolean QuantisedSymm16 QAsymmU8 QSymmS16 "
        "QAsymmS8 QSymmS8 Signed64"
    ),
    "scale": Scalar("f", 1.0),
    "zero_point": INT,
    "scales": Vector("f4"),
    "axis": UINT,
    "dimensionality": _ONE,
    "is_size_known": Vector("u1"),
}
# The tag of int8 data is often "none", although the data is there.
_PAYLOADS = {"none": "i1", "bytes": "i1", "shorts": "i2", "ints": "i4", "longs": "i8"}
CONSTANT: Fields = {
    "info": TENSOR_INFO,
    "width": Choice(list(_PAYLOADS)),
    "payload": Union({tag: {"data": Vector(code)} for tag, code in _PAYLOADS.items()}),
}
_INPUT_SLOT: Fields = {
    "index": UINT,
    "source": Scalar("II", None),
    "is_overridden": FLAG,
    "info": TENSOR_INFO,
}
BASE: Fields = {
    "index": UINT,
    "name": Text(),
    "type": UINT,
    "inputs": Vector(_INPUT_SLOT),
    "outputs": Vector({"index": UINT, "info": TENSOR_INFO}),
}


def _layer(options: Fields | None = None, held: str = "") -> Fields:
    """`held` names the constants that the layer keeps."""
    return {"base": BASE, **({"options": options} if options else {}), **_each(held, CONSTANT)}


_PORT: Fields = {"binding": {"base": BASE, "id": INT}}
_PADS = _each("left right top bottom", UINT)
_PADS_3D = _PADS | _each("front back", UINT)
_STRIDES, _STRIDES_3D = _each("stride_x stride_y", UINT), _each("stride_x stride_y stride_z", UINT)
_BIASED = {"has_bias": FLAG}
_CONV = _PADS | _STRIDES | _each("dilation_x dilation_y", _ONE) | _BIASED | _layout("NCHW")
_CONV_3D = _PADS_3D | _STRIDES_3D | _each("dilation_x dilation_y dilation_z", _ONE) | _BIASED
_POOL_FUNCTION = {"function": _choice("max average l2")}
_POOL_EDGES = {"rounding": _choice("floor ceil"), "padding": _choice("counted excluded")}
_POOL = _PADS | _each("window_x window_y", UINT) | _STRIDES | _POOL_EDGES
_POOL_3D = _PADS_3D | _each("window_x window_y window_z", UINT) | _STRIDES_3D | _POOL_EDGES
_RESIZE_FLAGS = _layout("NHWC") | _each("align_corners half_pixel", FLAG)
_BLOCK = {"block": UINT} | _layout("NHWC")
_BLOCKS = _each("blocks margins", UINTS) | _layout("NHWC")
_ORIGINS = _each("axis count rank", UINT) | {"origins": Vector({"data": UINTS})}
_LAST_AXIS = Scalar("i", -1)

# A gate's weights are w, r, bias, peephole and norm; the gates are i, f, g and o.
_ALWAYS = "w_f w_g w_o r_f r_g r_o bias_f bias_g bias_o"
_NORMS = "norm_i norm_f norm_g norm_o"
_LSTM_WEIGHTS = _each(
    f"{_ALWAYS} w_i r_i peephole_i bias_i projection projection_bias peephole_f peephole_o "
    f"{_NORMS}",
    CONSTANT,
)
_INT8_LSTM_WEIGHTS = _each(
    f"{_ALWAYS} w_i r_i bias_i projection projection_bias peephole_i peephole_f peephole_o "
    f"{_NORMS}",
    CONSTANT,
)
_UINT8_LSTM_WEIGHTS = _each("w_i w_f w_g w_o r_i r_f r_g r_o bias_i bias_f bias_g bias_o", CONSTANT)
_LSTM_PARTS = {"cifg": _ON} | _each("has_peephole has_projection has_norm", FLAG)
_LSTM_CLIPS = _each("cell_clip projection_clip", FLOAT)
_LSTM = {"activation": UINT} | _LSTM_CLIPS | _LSTM_PARTS
_INT8_LSTM = _LSTM_PARTS | _LSTM_CLIPS | _each("scale_i scale_f scale_g scale_o", FLOAT)

_SCATTERS = _choice("none add sub max min")
_ACTIVATIONS = _choice(
    "sigmoid tanh linear relu bounded_relu softplus leaky_relu abs sqrt square elu hard_swish gelu"
)

LAYERS: dict[str, Fields] = {
    "Activation": _layer({"function": _ACTIVATIONS, "a": FLOAT, "b": FLOAT}),
    "Addition": _layer(),
    "BatchToSpaceNd": _layer(_BLOCKS),
    "BatchNormalization": _layer({"epsilon": FLOAT} | _layout("NHWC"), "mean variance beta gamma"),
    "Constant": _layer(held="value"),
    "Convolution2d": _layer(_CONV, "weights bias"),
    "DepthwiseConvolution2d": _layer(_CONV, "weights bias"),
    "FullyConnected": _layer(_each("has_bias is_transposed", FLAG), "weights bias"),
    "Input": _PORT,
    "Multiplication": _layer(),
    "Output": _PORT,
    "Permute": _layer({"axes": UINTS}),
    "Pooling2d": _layer(_POOL_FUNCTION | _POOL | _layout("NHWC")),
    "Reshape": _layer({"shape": UINTS}),
    "Softmax": _layer({"beta": FLOAT, "axis": _LAST_AXIS}),
    "SpaceToBatchNd": _layer(_BLOCKS),
    "Division": _layer(),
    "Minimum": _layer(),
    "Equal": _layer(),
    "Maximum": _layer(),
    "Normalization": _layer(
        {"span": _choice("across within"), "method": _choice("brightness contrast")}
        | _each("size", UINT)
        | _each("alpha beta bias", FLOAT)
        | _layout("NCHW")
    ),
    "Pad": _layer(
        {"margins": UINTS, "value": FLOAT, "mode": _choice("constant reflect symmetric")}
    ),
    "Rsqrt": _layer(),
    "Floor": _layer(),
    "Greater": _layer(),
    "ResizeBilinear": _layer(_each("width height", UINT) | _RESIZE_FLAGS),
    "Subtraction": _layer(),
    "StridedSlice": _layer(
        _each("starts ends steps", INTS) | _each("begin end shrink_axis ellipsis new_axis", INT)
    ),
    "Gather": _layer({"axis": INT}),
    "Mean": _layer({"axes": UINTS, "keep_dims": FLAG}),
    "Merger": _layer(_ORIGINS),
    "L2Normalization": _layer(_layout("NCHW") | {"epsilon": Scalar("f", 1e-12)}),
    "Splitter": _layer({"views": _ORIGINS, "sizes": Vector({"data": UINTS})}),
    "DetectionPostProcess": _layer(
        _each("max_detections classes_per_detection detections_per_class", UINT)
        | _each("score_threshold iou_threshold", FLOAT)
        | {"classes": UINT, "is_per_class": FLAG}
        | _each("scale_x scale_y scale_w scale_h", FLOAT),
        "anchors",
    ),
    "Lstm": {**_layer(_LSTM), "held": _LSTM_WEIGHTS},
    "QuantizedLstm": {**_layer(), "held": _UINT8_LSTM_WEIGHTS},
    "Quantize": _layer(),
    "Dequantize": _layer(),
    "Merge": _layer(),
    "Switch": _layer(),
    "Concat": _layer(_ORIGINS),
    "SpaceToDepth": _layer(_BLOCK),
    "Prelu": _layer(),
    "TransposeConvolution2d": _layer(_PADS | _STRIDES | _BIASED | _layout("NCHW"), "weights bias"),
    "Resize": _layer(
        _each("height width", UINT) | {"method": _choice("nearest linear")} | _RESIZE_FLAGS
    ),
    "Stack": _layer({"axis": UINT, "count": UINT, "shape": UINTS}),
    "Abs": _layer(),
    "ArgMinMax": _layer({"function": _choice("min max"), "axis": INT}),
    "Slice": _layer(_each("starts sizes", UINTS)),
    "DepthToSpace": _layer(_BLOCK),
    "InstanceNormalization": _layer(_each("gamma beta epsilon", FLOAT) | _layout("NHWC")),
    "LogSoftmax": _layer({"beta": Scalar("f", 1.0), "axis": _LAST_AXIS}),
    "Comparison": _layer(
        {"function": _choice("equal greater greater_equal less less_equal not_equal")}
    ),
    "StandIn": _layer(),
    "ElementwiseUnary": _layer({"function": _choice("abs rsqrt sqrt exp neg not log sin ceil")}),
    "Transpose": _layer({"axes": UINTS}),
    "QLstm": {
        **_layer(_INT8_LSTM | {"hidden_zero_point": INT, "hidden_scale": FLOAT}),
        "held": _INT8_LSTM_WEIGHTS,
    },
    "Fill": _layer({"value": FLOAT}),
    "Rank": _layer(),
    "LogicalBinary": _layer({"function": _choice("and or")}),
    "Reduce": _layer(
        {"keep_dims": FLAG, "axes": UINTS, "function": _choice("sum max mean min prod")}
    ),
    "Cast": _layer(),
    "Shape": _layer(),
    "UnidirectionalSequenceLstm": {**_layer(_LSTM | {"time_major": FLAG}), "held": _LSTM_WEIGHTS},
    "ChannelShuffle": _layer(_each("axis groups", UINT)),
    "Convolution3d": _layer(_CONV_3D | _layout("NDHWC")),
    "Pooling3d": _layer(_POOL_FUNCTION | _POOL_3D | _layout("NHWC")),
    "GatherNd": _layer(),
    "BatchMatMul": _layer(
        _each("transpose_x transpose_y adjoint_x adjoint_y", FLAG)
        | _each("layout_x layout_y", _layout("NCHW")["layout"])
    ),
    "ElementwiseBinary": _layer(
        {"function": _choice("add div maximum minimum mul sub squared_difference pow floor_div")}
    ),
    "ReverseV2": _layer(),
    "Tile": _layer({"repeats": UINTS}),
    "ScatterNd": _layer(
        {"function": _SCATTERS, "has_input": _ON, "axis": INT, "has_axis": FLAG},
    ),
}
"""In the order of the schema's union, which numbers them from 1."""

GRAPH: Fields = {
    "layers": Vector({"layer type": Choice(["none", *LAYERS]), "layer": Union(LAYERS)}),
    "input_ids": INTS,
    "output_ids": INTS,
    "versions": _each("binding_ids weights_layout constants_as_inputs", UINT),
}
