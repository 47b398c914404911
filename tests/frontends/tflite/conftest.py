import functools

import pytest

from tests.frontends.tflite.cases import SEEDS, Case


@pytest.fixture
def cases(request, tmp_path):
    """A fresh Case for each seed."""
    return list(map(functools.partial(Case, request.node.name, folder=tmp_path), SEEDS))
