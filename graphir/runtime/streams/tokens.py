"""The inputs by which language models are told of their cache, under their exporters' names.

A stream makes those that are left out, and checks those that are fed.
"""

from __future__ import annotations

from collections.abc import Mapping

import attrs
import numpy as np

from graphir.errors import InputError
from graphir.tensor import Array, TensorInfo

TOKEN_IDS = "input_ids"
MADE_BY_STREAMS = "attention_mask", "position_ids", "cache_position", "use_cache_branch"

_MASK, _POSITIONS, _CACHE_POSITION, _HAS_CACHE = MADE_BY_STREAMS
_TOKENS = TOKEN_IDS, "inputs_embeds"


@attrs.frozen(eq=False)
class History:
    """The tokens that a stream has taken."""

    count: int = 0
    padding: Array | None = None
    """The latest mask, if it hid any of them."""

    def truncated(self, count: int) -> History:
        return History(count, None if self.padding is None else self.padding[:, :count])

    def step(
        self, feeds: dict[str, Array], inputs: Mapping[str, TensorInfo], is_whole: bool
    ) -> History | None:
        """Completes a step's feeds, and returns the history after it; None if it has no tokens.

        Unless a cache `is_whole`, with a row for each token, the model may want other masks and
        positions than the usual ones, so those that are fed are not checked.
        """
        tokens = next((feeds[name] for name in _TOKENS if name in feeds), None)
        if tokens is None or tokens.ndim < 2:
            return None
        batch, new = tokens.shape[:2]
        unchecked = {} if is_whole else {n: feeds.pop(n) for n in MADE_BY_STREAMS if n in feeds}
        padding = self._mask(feeds, inputs, batch, new) if _takes(inputs, _MASK, 2) else None
        if _takes(inputs, _POSITIONS, 2):
            self._positions(feeds, _POSITIONS, inputs[_POSITIONS], (batch, new), padding)
        if _takes(inputs, _CACHE_POSITION, 1):
            self._positions(feeds, _CACHE_POSITION, inputs[_CACHE_POSITION], (new,), None)
        if _HAS_CACHE in inputs and _HAS_CACHE not in feeds:
            info = inputs[_HAS_CACHE]
            feeds[_HAS_CACHE] = np.full((1,) * info.rank, self.count > 0, info.dtype.numpy)
        feeds |= unchecked
        return History(self.count + new, padding)

    def _mask(
        self, feeds: dict[str, Array], inputs: Mapping[str, TensorInfo], batch: int, new: int
    ) -> Array | None:
        """Returns the mask if it hides any token."""
        if inputs[_MASK].shape[1] is not None:
            return None
        shape = batch, self.count + new
        if (mask := feeds.get(_MASK)) is None:
            mask = feeds[_MASK] = np.ones(shape, inputs[_MASK].dtype.numpy)
            if self.padding is None or len(self.padding) != batch:
                return None
            mask[:, : self.count] = self.padding
        elif mask.shape != shape:
            raise InputError(
                f"input {_MASK!r} has shape {mask.shape}, but the stream's cache holds "
                f"{self.count} tokens and {new} are new, so it must be {shape}; or leave it out"
            )
        return None if mask.all() else mask.copy()

    def _positions(
        self,
        feeds: dict[str, Array],
        name: str,
        info: TensorInfo,
        shape: tuple[int, ...],
        mask: Array | None,
    ) -> None:
        """Positions count the tokens before, with or without those that are padding."""
        counted = unpadded = np.arange(self.count, self.count + shape[-1], dtype=info.dtype.numpy)
        if mask is not None:
            before = np.cumsum(mask != 0, axis=1, dtype=counted.dtype)[:, self.count :] - 1
            unpadded = np.maximum(before, 0)
        if (given := feeds.get(name)) is None:
            feeds[name] = np.empty(shape, counted.dtype)
            feeds[name][...] = unpadded
            return
        if given.shape in (shape, (1, shape[-1])):
            agrees = given == counted
            if mask is not None:
                agrees = agrees | (given == unpadded) | (mask[:, self.count :] == 0)
            if agrees.all():
                return
        raise InputError(
            f"input {name!r} is {given.tolist()!s:.80}, but the stream's cache holds {self.count} "
            f"tokens, so the {shape[-1]} new ones start at that position; or leave it out"
        )


def _takes(inputs: Mapping[str, TensorInfo], name: str, rank: int) -> bool:
    return name in inputs and inputs[name].rank == rank
