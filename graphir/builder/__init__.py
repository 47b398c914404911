"""Graphs written by hand. `docs/builder.md` is the guide."""

from graphir.builder.block_weights import BlockWeightMethods
from graphir.builder.control import ControlMethods
from graphir.builder.conversion import ConversionMethods
from graphir.builder.detection import DetectionMethods
from graphir.builder.elementwise import ElementwiseMethods
from graphir.builder.including import IncludingMethods
from graphir.builder.indexing import IndexingMethods
from graphir.builder.movement import MovementMethods
from graphir.builder.normalization import NormalizationMethods
from graphir.builder.products import ProductMethods
from graphir.builder.recurrent import RecurrentMethods
from graphir.builder.reduction import ReductionMethods
from graphir.builder.spatial import SpatialMethods


class GraphBuilder(
    BlockWeightMethods,
    ControlMethods,
    ConversionMethods,
    DetectionMethods,
    ElementwiseMethods,
    IncludingMethods,
    IndexingMethods,
    MovementMethods,
    NormalizationMethods,
    ProductMethods,
    RecurrentMethods,
    ReductionMethods,
    SpatialMethods,
):
    """Builds a Graph, a layer at a time, and checks each as it is added.

        b = GraphBuilder()
        x = b.input("x", (1, 32, 32, 3))
        b.output("y", b.relu(b.conv2d(x, weights, stride=2, padding="same")) + 1.0)
        graph = b.build()

    Images are channels-last. Wherever a method takes a tensor it also takes numbers or an array,
    which become a constant of the type that the other inputs have. Axes may be negative. Every
    method takes `name=`, and those that compute with real values also take the `quantization=`
    of their output, and its `rounding=`. `docs/reference.md` lists them all.
    """
