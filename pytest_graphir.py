"""The entry point of graphir's pytest plugin.

pytest imports it in every project that has graphir installed, so it stands outside the package,
imports nothing, and adds options only to a run that names `graphir.testing`.
"""

import pytest


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    # pytest would recompile every module of a distribution that has a plugin, to explain its
    # asserts. That makes `import graphir` take seconds, and there is no public way to opt out.
    hook = getattr(early_config.pluginmanager, "rewrite_hook", None)
    getattr(hook, "_must_rewrite", set()).discard("graphir")
    if any(arg.split(".")[:2] == ["graphir", "testing"] for arg in map(str, args)):
        early_config.pluginmanager.import_plugin("graphir.testing.plugin")
