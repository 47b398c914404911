"""Times a decoder as it is used: a prompt into an empty cache, and then a token at a time."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import attrs
import numpy as np

import graphir as gi
from graphir.runtime.streams.carrying import checked_pairs
from graphir.runtime.streams.tokens import MADE_BY_STREAMS, TOKEN_IDS
from graphir.tensor import Array, Shape
from graphir.tools.samples import SEQUENCE_LENGTH, by_input, made_up, with_shapes_alike

STEPS = 32
# Every vocabulary has at least this many tokens.
_TOKENS = 32


class Round(NamedTuple):
    """Seconds."""

    prompt: float
    steps: list[float]


def is_decoder(model: gi.Model) -> bool:
    tokens, pairs = model.inputs.get(TOKEN_IDS), checked_pairs(None, model.inputs, model.outputs)
    caches = (model.inputs[name] for name, output in pairs.items() if output)
    return tokens is not None and tokens.rank == 2 and any(not x.is_static for x in caches)


@attrs.frozen
class Decoding:
    stream: gi.Stream
    prompt: Array
    together: int
    """How many tokens the model takes in one call."""
    others: dict[str, Array]
    """What an encoder would give."""
    kept: dict[str, Array]

    @staticmethod
    def of(model: gi.Model, length: int, shapes: Mapping[str, Shape]) -> "Decoding":
        pairs, tokens = checked_pairs(None, model.inputs, model.outputs), model.inputs[TOKEN_IDS]
        left = {
            name: info
            for name, info in with_shapes_alike(model.inputs, by_input(shapes, model)).items()
            if name not in (TOKEN_IDS, *MADE_BY_STREAMS) and pairs.get(name) is None
        }
        for name in left.keys() & pairs.keys():
            sizes = enumerate(left[name].shape)
            left[name] = left[name].with_shape(
                n or (SEQUENCE_LENGTH if at else 1) for at, n in sizes
            )
        others = made_up(left)
        kept = {name: others.pop(name) for name in left if name in pairs}
        prompt = (np.arange(length)[None] % _TOKENS).astype(tokens.dtype.numpy)
        # A file that needs another's cross-attention cache was exported for later steps alone.
        together = 1 if kept or tokens.shape[1] == 1 else length
        return Decoding(model.stream(), prompt, together, others, kept)

    def round(self) -> Round:
        self.stream.reset()
        stamps = [time.perf_counter()]
        for first in range(0, self.prompt.shape[1], self.together):
            tokens = self.prompt[:, first : first + self.together]
            self.stream.run({TOKEN_IDS: tokens, **self.others, **({} if first else self.kept)})
        stamps.append(time.perf_counter())
        for _ in range(STEPS):
            self.stream.run({TOKEN_IDS: self.prompt[:, -1:], **self.others})
            stamps.append(time.perf_counter())
        prompt, *steps = np.diff(stamps).tolist()
        return Round(prompt, steps)
