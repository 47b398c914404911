"""Says which products and pools of codes have kernels, and turns each into a sum and a formula."""

import math
from functools import partial

import attrs
import numpy as np

from graphir.backends.cpu_simd.planning.integers.convolution import Operands
from graphir.backends.cpu_simd.planning.integers.lowering import IntegerLowering
from graphir.backends.cpu_simd.planning.lowering import HEAVY_LAYERS, Lowering, fits_row_kernels
from graphir.backends.cpu_simd.planning.narrow.panel_products import lower_byte_product, takes_bytes
from graphir.backends.cpu_simd.planning.operation import Destination
from graphir.graph import Node, Value
from graphir.kernel.casts import limits
from graphir.kernel.descriptions.sliding import has_known_counts, window_counts
from graphir.kernel.formula import Expr, Formula, operand, select
from graphir.kernel.fusion import anchor_of, as_fused
from graphir.kernel.nest import compute
from graphir.kernel.quantized import products
from graphir.kernel.quantized.codes import Encoding, has_one_scale
from graphir.kernel.views import View
from graphir.layers import Conv, FullyConnected, Layer, MatMul, Pool
from graphir.layers.products import CodeProduct, Product
from graphir.sizes import at_least
from graphir.tensor import Array, DType, TensorInfo

_LARGEST_SUM = 2**31 - 1
# As floats, so few still fit the nearest cache.
_MOST_WIDENED_WEIGHTS = 8192


def works_on_codes(node: Node[Layer]) -> bool:
    """Whether the integer kernels take the node. The other products of integers become nests."""
    layer, values = anchor_of(node)
    inner = layer.product if isinstance(layer, CodeProduct) else layer
    if not isinstance(inner, HEAVY_LAYERS) or not fits_row_kernels(inner, values):
        return False
    if isinstance(layer, CodeProduct):
        return True
    x, *others = infos = [value.info for value in values]
    if x.quantization is None:
        return isinstance(layer, Pool) and x.dtype in (DType.INT8, DType.UINT8)
    for info in infos[:2]:
        if info.dtype.itemsize > 1 and (info.dtype is not DType.INT16 or _zeros(info).any()):
            return False
    if not has_one_scale(x, *layer.infer(*infos)):
        return False
    if isinstance(layer, Pool):
        is_counted = layer.function == "max" or has_known_counts(layer, x.shape)
        return is_counted and math.prod(layer.window) < 2**16
    w = others[0]
    return w.quantization is not None and w.quantization.axis in (None, _column_axis(layer, w.rank))


def lower_codes(node: Node[Layer], lowering: Lowering, exact: bool) -> None:
    _Layer(node, lowering, exact).lower()


class _Layer:
    """One node: its anchor's inputs, and the formula that grows around the anchor's sums."""

    def __init__(self, node: Node[Layer], lowering: Lowering, exact: bool) -> None:
        self._fused, self._lowering, self._exact = as_fused(node), lowering, exact
        self._values = node.inputs[: self._fused.anchor_inputs]
        self._others = [lowering.storage.read(x) for x in node.inputs[len(self._values) :]]
        self._inputs = [lowering.storage.read(value) for value in self._values]
        self._output = lowering.storage.write(node.output)
        self._parameters = products.Parameters()

    def lower(self) -> None:
        layer = self._fused.anchor
        assert layer is not None
        if not self._output.size:
            return
        (y,) = layer.infer(*(value.info for value in self._values))
        if isinstance(layer, Pool):
            self._pool(layer, self._values[0].info, y)
        elif not isinstance(layer, CodeProduct):
            assert isinstance(layer, Product)
            self._quantized_product(layer, Encoding.of(y), *self._values)
        elif self._inputs[0].dtype.is_float:
            self._product_of_floats(layer.product, *self._inputs)
        else:
            self._product_of_codes(layer.product, y.dtype, *self._inputs)

    def _pool(self, layer: Pool, x: TensorInfo, y: TensorInfo) -> None:
        if layer.function == "max":
            filler = int(limits(x.dtype)[0])
            codes = products.pooled_maximum(layer, operand(0, x.dtype), x, y)
            inner = attrs.evolve(layer, count_padding=False)
            if (
                x.quantization != y.quantization
                and not (seen := window_counts(inner, x.shape) > 0).all()
            ):
                # The maximum of nothing is the lowest code in any scale.
                codes = select(self._parameters.table(seen), codes, filler)
        else:
            filler = Encoding.of(x).zero
            counts = np.maximum(window_counts(layer, x.shape), 1).astype(np.float64)
            count = self._parameters.number_or_table(counts)
            sums = operand(0, DType.INT32)
            codes = products.pooled_mean(layer, sums, count, Encoding.of(x), Encoding.of(y))
        lowering = IntegerLowering.beside(self._lowering, Operands(filler, 1, 1, wide=False))
        lowering.heavy(layer, self._destination(codes), self._inputs[0])

    def _quantized_product(
        self, layer: Product, y: Encoding, x: Value, w: Value, bias: Value | None = None
    ) -> None:
        assert w.info.quantization is not None
        source, codes = Encoding.of(x.info), self._inputs[0]
        zero = View.of(np.array(source.zero, source.dtype))
        weights = self._steps(self._inputs[1], View.of(_zeros(w.info).astype(w.info.dtype)))
        start = bias.constant if bias else np.zeros(1, np.int32)
        extra = 0 if start is None else max(-int(start.min()), int(start.max()))
        codes, operands = self._operands(layer, codes, zero, weights, extra)
        sums = operand(0, DType.INT64 if operands.wide else DType.INT32)
        if bias and (start is None or operands.wide):
            addend = self._parameters.read(self._inputs[2])
            sums, start = sums.cast(DType.INT64) + addend.cast(DType.INT64), None
        scales = source.scale * np.array(w.info.quantization.scales)
        if self._exact:
            long = bias is None or bias.info.dtype is DType.INT64
            result = products.requantized(layer, sums, scales, y, long, self._parameters)
        else:
            result = products.nearly_requantized(sums, scales, y, self._parameters)
        self._multiply(layer, result, codes, weights, operands, start if bias else None)

    def _product_of_codes(
        self, layer: Product, dtype: DType, x: View, w: View, w_zero: View, x_zero: View
    ) -> None:
        weights = self._steps(w, w_zero)
        data, zero = weights.constant, x_zero
        every_tap_counts = isinstance(layer, FullyConnected) or (
            isinstance(layer, Conv) and not any(map(any, layer.padding))
        )
        # A zero point that is found during the run is taken out afterwards, where that is possible.
        later = every_tap_counts and data is not None and zero.constant is None and zero.size == 1
        x_zero = View.of(np.zeros((), x.dtype)) if later else zero
        x, operands = self._operands(layer, x, x_zero, weights)
        sums = operand(0, DType.INT64 if operands.wide else DType.INT32)
        if later and data is not None:
            store, axes = self._lowering.store, tuple(range(1, data.ndim))
            add_up = partial(np.sum, data, axes, sums.dtype.numpy)
            totals = store.packed(
                (store.fingerprint(data), "sums"), (len(data),), add_up, sums.dtype
            )
            centre = self._parameters.read(zero.with_layout((), ())).cast(sums.dtype)
            sums -= centre * self._parameters.read(totals)
        self._multiply(layer, sums.cast(dtype), x, weights, operands)

    def _product_of_floats(self, layer: Product, x: View, w: View, w_zero: View) -> None:
        weights = self._steps(w, w_zero)
        data = weights.constant
        if data is None or data.size <= max(math.prod(data.shape[1:-1]), _MOST_WIDENED_WEIGHTS):
            # Only the packed weights of a product of several channels are widened as it runs.
            weights = self._converted(weights, DType.FLOAT32)
        elif data.dtype != np.int8 and np.array_equal(narrow := data.astype(np.int8), data):
            weights = View.of(narrow)
        to, data = self._destination(operand(0)), weights.constant
        if data is not None and takes_bytes(layer, data, self._lowering):
            lower_byte_product(x, data, to, self._lowering)
        else:
            self._lowering.heavy(layer, to, x, weights)

    def _operands(
        self, layer: Product, x: View, zero: View, weights: View, bias: int = 0
    ) -> tuple[View, Operands]:
        """Bounds the sums. The input is made steps if the kernels cannot take its zero point."""
        known, data = zero.constant, weights.constant
        centre = int(known.flat[0]) if known is not None and np.ptp(known) == 0 else None
        first, last = map(int, limits(x.dtype))
        reach = last - first if centre is None else max(centre - first, last - centre)
        low, high = map(int, limits(weights.dtype)) if data is None else _extremes(data)
        if data is None and self._inputs[1].dtype.itemsize == 1:
            low, high = -255, 255
        axis = _column_axis(layer, len(weights.shape))
        terms = weights.shape[-2:-1] if isinstance(layer, MatMul) else weights.shape[1:]
        total = max(-low, high) * math.prod(terms)
        if data is not None and axis == 0 and total * reach + bias > _LARGEST_SUM:
            total = int(np.abs(data.astype(np.int32)).reshape(len(data), -1).sum(1).max())
        wide = not at_least(_LARGEST_SUM, total * reach + bias)
        if centre is None or wide or data is None:
            x, centre = self._steps(x, zero, narrow=False), 0
        return x, Operands(centre, low, high, wide, reach)

    def _steps(self, codes: View, zero: View, narrow: bool = True) -> View:
        """The codes less their zero point, as int16; with `narrow`, int8 constants may stay."""
        data, zeros = codes.constant, zero.constant
        stays = codes.dtype is DType.INT16 or (
            narrow and data is not None and data.dtype == np.int8
        )
        if stays and zeros is not None and not zeros.any():
            return codes
        if data is not None and zeros is not None:
            return View.of(np.subtract(data, zeros, dtype=np.int16))
        steps = operand(0, codes.dtype).cast(DType.INT16) - operand(1, zero.dtype).cast(DType.INT16)
        self._lowering.work.append(
            compute(result := View.new(codes.shape, DType.INT16), steps, codes, zero)
        )
        return result

    def _converted(self, x: View, dtype: DType) -> View:
        if (data := x.constant) is not None:
            return View.of(data.astype(dtype))
        self._lowering.work.append(
            compute(result := View.new(x.shape, dtype), operand(0, x.dtype).cast(dtype), x)
        )
        return result

    def _multiply(
        self,
        layer: Product,
        result: Expr,
        x: View,
        weights: View,
        operands: Operands,
        start: Array | None = None,
    ) -> None:
        bias = [] if start is None else [View.of(start.astype(np.int32))]
        lowering = IntegerLowering.beside(self._lowering, operands)
        lowering.heavy(layer, self._destination(result), x, weights, *bias)

    def _destination(self, result: Expr) -> Destination:
        """With the fused formula applied to the anchor's result."""
        others = [self._parameters.read(view) for view in self._others]
        formula = Formula.of(self._fused.chosen(self._exact)(result, *others))
        return Destination.of(self._output, formula, self._parameters.views)


def _column_axis(layer: Layer, rank: int) -> int:
    return rank - 1 if isinstance(layer, MatMul) else 0


def _zeros(info: TensorInfo) -> Array:
    assert info.quantization is not None
    return info.quantization.broadcast(info.rank)[1]


def _extremes(data: Array) -> tuple[int, int]:
    return (-128, 127) if data.dtype == np.int8 else (int(data.min()), int(data.max()))
