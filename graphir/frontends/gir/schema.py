"""What the description of a .gir file holds.

The names of the layers, and the fields of every class that is stored, are kept for good. A new
field needs a default under which old files mean what they did.
"""

import attrs

from graphir import layers
from graphir.errors import UnsupportedError
from graphir.frontends.gir.fields import Fields
from graphir.frontends.source import Source
from graphir.layers import Layer
from graphir.layers.products import CodeProduct
from graphir.tensor import DType, Shape

# fmt: off
_NAMES = (
    "ArgReduce", "Attention", "BatchNorm", "BatchToSpace", "Binary", "BroadcastTo", "Cast", "Clip",
    "Compare", "Concat", "Constant", "Conv", "CumSum", "DepthToSpace", "Dequantize",
    "DetectionPostProcess", "DynamicQuantize", "FakeQuantize", "FullyConnected", "Gather",
    "GatherElements", "GatherNd", "Gru", "Input", "Int8Lstm", "L2Normalize", "LocalResponseNorm",
    "Lstm", "MatMul", "NonMaxSuppression", "Normalize", "Output", "Pad", "Pool", "Quantize",
    "Reduce", "Reshape", "Resize", "Rnn", "ScatterElements", "ScatterNd", "Select", "Slice",
    "Softmax", "SpaceToBatch", "SpaceToDepth", "Tile", "TopK", "Transpose", "TransposeConv",
    "BlockProduct", "DequantizeBlocks",
    "Uint8Lstm", "Unary", "If", "Range", "ReadSizes", "Seed", "SizeTensor", "While",
)
# fmt: on
LAYERS: dict[str, type[Layer]] = {name: getattr(layers, name) for name in _NAMES}
LAYERS["CodeProduct"] = CodeProduct
_NAME_OF = {cls: name for name, cls in LAYERS.items()}


@attrs.frozen(kw_only=True)
class StoredOutput:
    """The shape and type are a check on what the layer infers."""

    dtype: DType
    shape: Shape
    label: str | None


@attrs.frozen(kw_only=True)
class StoredNode:
    name: str
    layer: str
    fields: Fields
    inputs: tuple[tuple[int, int], ...]
    """For each, the position of an earlier node, and which of its outputs."""
    outputs: tuple[StoredOutput, ...]
    origins: tuple[str, ...]
    hint: str | None


@attrs.frozen(kw_only=True)
class StoredCondition:
    excess: int
    is_exact: bool
    layer: str


@attrs.frozen(kw_only=True)
class StoredBody:
    nodes: tuple[StoredNode, ...]
    conditions: tuple[StoredCondition, ...]


@attrs.frozen(kw_only=True)
class Description:
    """Either a graph, or the file that a dynamic model was read from."""

    nodes: tuple[StoredNode, ...] | None = None
    conditions: tuple[StoredCondition, ...] = ()
    source: Source | None = None
    metadata: dict[str, str] | None = None


def stored_name(cls: type[Layer]) -> str:
    if cls in _NAME_OF:
        return _NAME_OF[cls]
    if not _is_custom(cls):
        raise UnsupportedError("is internal to graphir; save the graph from before it was compiled")
    return f"{cls.__module__}:{cls.__qualname__}"


def layer_class(name: str) -> type[Layer]:
    """A custom layer is sought among the classes that exist already. Nothing is imported."""
    if name in LAYERS:
        return LAYERS[name]
    module, colon, qualified = name.partition(":")
    if not colon:
        raise UnsupportedError(f"there is no layer {name!r}; if the file is newer, upgrade graphir")
    classes = [Layer]
    for cls in classes:
        classes += cls.__subclasses__()
    # Of the classes that a module has defined under one name, the latest counts.
    found = {c.__module__: c for c in classes if _is_custom(c) and c.__qualname__ == qualified}
    if module in found:
        return found[module]
    # The module that one program imports is another's main script.
    if len(found) == 1 and "__main__" in (module, *found):
        return found.popitem()[1]
    raise UnsupportedError(
        f"needs the custom layer {qualified!r} of {module!r}; import that before loading the file"
    )


def _is_custom(cls: type[Layer]) -> bool:
    return cls.__module__.partition(".")[0] != "graphir"
