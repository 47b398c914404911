from graphir.testing.layer_cases import *  # noqa: F403
