"""The pytest plugin: the `--backend` option, the `backend` fixture and the coverage table."""

from types import ModuleType

import pytest

from graphir.backends import available_backends, get_backend
from graphir.errors import BackendError
from graphir.testing.coverage_table import Coverage


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("graphir")
    group.addoption(
        "--backend",
        action="append",
        metavar="NAME",
        help="an installed graphir backend to test; may be repeated",
    )
    group.addoption("--quick", action="store_true", help="a few cases of each layer, not all")
    group.addoption("--graphs", type=int, metavar="N", help="how many random graphs of each kind")


def pytest_configure(config: pytest.Config) -> None:
    names = config.getoption("backend") or []
    for name in names:
        try:
            get_backend(name)
        except BackendError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.fixture(params=names or [None])
    def backend(request: pytest.FixtureRequest) -> str:
        """The name of each backend under test."""
        if request.param is None:
            known = ", ".join(available_backends())
            message = f"say which backend to test: --backend NAME, one of {known}"
            pytest.exit(message, pytest.ExitCode.USAGE_ERROR)
        return str(request.param)

    # The fixture's parameters are only known now, so it comes in a plugin of its own.
    fixtures = ModuleType("graphir fixtures")
    vars(fixtures)["backend"] = backend
    config.pluginmanager.register(fixtures)
    config.pluginmanager.register(Coverage())
