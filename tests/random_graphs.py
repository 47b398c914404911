from graphir.testing.random_graphs import *  # noqa: F403
