"""Checks the samples that a model is calibrated on, before any work is done."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from graphir.errors import InputError, error_context
from graphir.runtime.arguments import as_input
from graphir.tensor import Array, TensorInfo

Sample: TypeAlias = dict[str, Array]


def checked_samples(samples: Any, inputs: Mapping[str, TensorInfo]) -> list[Sample]:
    """Each has all the inputs, in their types. A model with one input takes bare arrays too."""
    given = [samples] if isinstance(samples, Mapping) else samples
    checked = []
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        for number, sample in enumerate(given):
            with error_context(f"sample {number}"):
                checked.append(checked_sample(sample, inputs))
    if not checked:
        raise InputError(
            f"there are no samples to calibrate on; pass dicts with the inputs {list(inputs)}, "
            'or ask for weights="int8" or "int4", which need none'
        )
    return checked


def checked_sample(sample: Any, inputs: Mapping[str, TensorInfo]) -> Sample:
    if not isinstance(sample, Mapping):
        if len(inputs) != 1:
            raise InputError(f"must be a dict with the inputs {list(inputs)}")
        sample = dict.fromkeys(inputs, sample)
    if missing := [name for name in inputs if sample.get(name) is None]:
        raise InputError(f"input {missing[0]!r} is missing; the sample has {list(sample)}")
    if unknown := [name for name in sample if name not in inputs]:
        raise InputError(f"there is no input {unknown[0]!r}; the model's are {list(inputs)}")
    # Copied, since a generator may fill one buffer again and again.
    arrays = {name: as_input(name, info, sample[name]).copy() for name, info in inputs.items()}
    for name, x in arrays.items():
        if inputs[name].dtype.is_float and not np.isfinite(x).all():
            raise InputError(f"input {name!r} holds NaN or infinity, which no range can cover")
    return arrays
