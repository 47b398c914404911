"""Builder methods that pick or place elements by indices. Negative ones count from the end."""

from __future__ import annotations

from typing import Unpack

from graphir.builder.arguments import axis_of, whole
from graphir.builder.base import BuilderBase, LayerOptions
from graphir.graph import Operand, Value
from graphir.layers import Gather, GatherElements, GatherNd, ScatterElements, ScatterNd
from graphir.layers.indexing import ScatterReduction


class IndexingMethods(BuilderBase):
    def gather(
        self,
        x: Operand,
        indices: Operand,
        axis: int = 0,
        *,
        batch_dims: int = 0,
        name: str | None = None,
    ) -> Value:
        """The slices along `axis` that the indices name, as numpy's `take`."""
        x = self._tensor(x)
        layer = Gather(axis=axis_of(x, axis), batch_dims=whole("batch_dims", batch_dims))
        return self._add(layer, x, self._tensor(indices), name=name)

    def gather_elements(
        self, x: Operand, indices: Operand, axis: int = 0, *, name: str | None = None
    ) -> Value:
        """An element for each index, as numpy's `take_along_axis`."""
        x = self._tensor(x)
        return self._add(GatherElements(axis=axis_of(x, axis)), x, self._tensor(indices), name=name)

    def gather_nd(
        self, x: Operand, indices: Operand, *, batch_dims: int = 0, name: str | None = None
    ) -> Value:
        """The slices that the rows of indices [..., n] name, each by n leading coordinates."""
        layer = GatherNd(batch_dims=whole("batch_dims", batch_dims))
        return self._add(layer, self._tensor(x), self._tensor(indices), name=name)

    def scatter_elements(
        self,
        x: Operand,
        indices: Operand,
        updates: Operand,
        axis: int = 0,
        reduction: ScatterReduction = "none",
        **options: Unpack[LayerOptions],
    ) -> Value:
        """As `scatter_nd`, for the elements that `gather_elements` would pick."""
        x, updates = self._alike(x, updates)
        layer = ScatterElements(axis=axis_of(x, axis), reduction=reduction)
        return self._compute(layer, x, self._tensor(indices), updates, options=options)

    def scatter_nd(
        self,
        x: Operand,
        indices: Operand,
        updates: Operand,
        reduction: ScatterReduction = "none",
        **options: Unpack[LayerOptions],
    ) -> Value:
        """A copy of x, with updates in the slices that `gather_nd` would pick.

        They replace what is there, or join it by "add", "sub", "mul", "max" or "min".
        """
        x, updates = self._alike(x, updates)
        layer = ScatterNd(reduction=reduction)
        return self._compute(layer, x, self._tensor(indices), updates, options=options)
