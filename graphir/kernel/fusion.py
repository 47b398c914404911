"""Fuses element-wise layers with each other, into the layer before, or into a reduction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

import attrs

from graphir.graph import Node, Value
from graphir.kernel.elementwise import elementwise_expression
from graphir.kernel.formula import Expr, Formula, identity, operand
from graphir.kernel.quantized import tables
from graphir.layers import Binary, Elementwise, Layer, Reduce
from graphir.rewriting.rules import Rewriter, Rule, rule
from graphir.tensor import Array, DType, TensorInfo

# Past these, a kernel runs out of registers, and compiles slowly for no gain.
_MOST_OPERANDS = 5
_MOST_STATEMENTS = 120

_Slot: TypeAlias = tuple[int, DType]
"""An operand's position and type."""


@attrs.frozen(kw_only=True)
class Fused(Layer):
    """A formula over the result of `anchor`, if there is one, and then the other inputs.

    The anchor takes the first `anchor_inputs` inputs.
    """

    anchor: Layer | None
    anchor_inputs: int
    formula: Formula = attrs.field(repr=False)
    quick: Formula = attrs.field(repr=False)
    """The same, but that each quantized layer in it may be a step off."""
    result: TensorInfo = attrs.field(repr=False)
    name: str
    """The kind of the layer that it is named after."""
    entries: Array | None = attrs.field(default=None, eq=False, repr=False)
    """If it is a function of one 8-bit tensor alone: the result for each byte."""

    def infer(self, *inputs: TensorInfo) -> tuple[TensorInfo]:
        return (self.result,)

    def anchor_type(self, inputs: Sequence[Value]) -> DType:
        assert self.anchor is not None
        return self.anchor.infer(*(value.info for value in inputs))[0].dtype

    def chosen(self, exact: bool) -> Formula:
        return self.formula if exact else self.quick

    def on(self, *operands: Expr) -> Fused:
        """With its formulas applied to other operands."""
        formula, quick = (Formula.of(each(*operands)) for each in (self.formula, self.quick))
        return attrs.evolve(self, formula=formula, quick=quick)

    @property
    def kind(self) -> str:
        return self.name


@attrs.frozen(kw_only=True)
class FusedReduce(Layer):
    """Reduces a formula of its inputs, whose values are never stored."""

    formula: Formula = attrs.field(repr=False)
    reduce: Reduce
    result: TensorInfo = attrs.field(repr=False)

    def infer(self, *inputs: TensorInfo) -> tuple[TensorInfo]:
        return (self.result,)

    @property
    def kind(self) -> str:
        return self.reduce.kind


def anchor_of(node: Node[Layer]) -> tuple[Layer, Sequence[Value]]:
    """The layer that a node starts with, whether or not it is fused, and that layer's inputs."""
    if isinstance(layer := node.layer, Fused) and layer.anchor is not None:
        return layer.anchor, node.inputs[: layer.anchor_inputs]
    return layer, node.inputs


def as_fused(node: Node[Layer]) -> Fused:
    """Any node with one output, as a Fused layer with the same inputs."""
    layer = node.layer
    if isinstance(layer, Fused):
        return layer
    expr = elementwise_expression(node) if isinstance(layer, Elementwise) else None
    formula = identity(node.output.info.dtype) if expr is None else Formula.of(expr)
    quick = expr and node.output.info.quantization and elementwise_expression(node, exact=False)
    return Fused(
        anchor=layer if expr is None else None,
        anchor_inputs=len(node.inputs) if expr is None else 0,
        formula=formula,
        quick=Formula.of(quick) if quick else formula,
        result=node.output.info,
        name=layer.kind,
    )


def epilogue_fusion(takes_epilogue: Callable[[Layer], bool]) -> Rule:
    """The rule for a backend whose kernels for some layers can finish with a formula."""

    @rule
    def fuse_epilogue(node: Node[Elementwise | Fused], edit: Rewriter) -> Value | None:
        outer = as_fused(node)
        if outer.anchor is not None:
            return None
        # Small factors go first: once the formula follows an anchor, nothing more joins it.
        for value in sorted(node.inputs, key=lambda each: not _is_rescaled(each)):
            source = value.node
            if source.backend != node.backend or len(source.outputs) != 1:
                continue
            fits = value.shape == node.output.shape or _is_rescaled(value)
            if value.sole_user is not node or not fits:
                continue
            inner = as_fused(source)
            if inner.anchor is not None and not takes_epilogue(inner.anchor):
                continue
            entries = _entries(source, node)
            if entries is not None and entries.itemsize == 1:
                x = next(each for each in source.inputs if each.constant is None)
                formula = Formula.of(tables.look_up(entries, x.info.dtype))
                one_table = attrs.evolve(inner, formula=formula, quick=formula, result=outer.result)
                return edit.add(attrs.evolve(one_table, entries=entries), x)
            if (merged := _merge(inner, source, outer, node)) is not None:
                return edit.add(attrs.evolve(merged[0], entries=entries), *merged[1])
        return None

    return fuse_epilogue


@rule
def fuse_into_reduction(node: Node[Reduce], edit: Rewriter) -> Value | None:
    """For float32, as in the variance of a norm."""
    (terms,) = node.inputs
    source = terms.node
    if not isinstance(source.layer, Elementwise | Fused) or source.backend != node.backend:
        return None
    if terms.sole_user is not node or terms.info.dtype is not DType.FLOAT32 or terms.info.size < 2:
        return None
    inner = as_fused(source)
    if inner.anchor or inner.quick != inner.formula or node.output.info.dtype is not DType.FLOAT32:
        return None
    if terms.shape not in (x.shape for x in source.inputs):
        return None
    fused = FusedReduce(formula=inner.formula, reduce=node.layer, result=node.output.info)
    return edit.add(fused, *source.inputs)


def _is_rescaled(value: Value) -> bool:
    """Whether it is a constant times one float, which is cheaper to repeat than to store."""
    product = value.made_by(Binary)
    if product is None or product.layer.function != "mul" or value.info.dtype is not DType.FLOAT32:
        return False
    unknown = [x for x in product.inputs if x.constant is None]
    return len(unknown) == 1 and unknown[0].info.size == 1


def _entries(source: Node[Layer], node: Node[Layer]) -> Array | None:
    """What the two make of each byte, if they are a function of one 8-bit tensor alone."""
    first = source.layer.entries if isinstance(source.layer, Fused) else tables.byte_results(source)
    return None if first is None else tables.byte_results(node, first)


def _merge(
    inner: Fused, source: Node[Layer], outer: Fused, node: Node[Layer]
) -> tuple[Fused, list[Value]] | None:
    own, others = source.inputs[: inner.anchor_inputs], source.inputs[inner.anchor_inputs :]
    operands = [
        value for value in dict.fromkeys((*others, *node.inputs)) if value.node is not source
    ]
    anchored = [] if inner.anchor is None else [(0, inner.anchor_type(own))]
    slots = {value: (at, value.info.dtype) for at, value in enumerate(operands, len(anchored))}
    wiring = (*anchored, *(slots[value] for value in others)), tuple(map(slots.get, node.inputs))

    def merged(exact: bool) -> Formula:
        return _composed(inner.chosen(exact), outer.chosen(exact), *wiring)

    quick = merged(exact=False)
    if len(operands) > _MOST_OPERANDS or len(quick.statements) > _MOST_STATEMENTS:
        return None
    formula = merged(exact=True)
    return attrs.evolve(inner, formula=formula, quick=quick, result=outer.result), [*own, *operands]


@lru_cache(maxsize=256)
def _composed(
    inner: Formula,
    outer: Formula,
    inner_slots: Sequence[_Slot],
    outer_slots: Sequence[_Slot | None],
) -> Formula:
    """`outer` takes the result of `inner` where its slot is None. Models repeat their blocks."""
    result = inner(*(operand(*slot) for slot in inner_slots))
    return Formula.of(outer(*(operand(*slot) if slot else result for slot in outer_slots)))
