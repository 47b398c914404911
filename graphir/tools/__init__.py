"""Shows what a model does. `docs/tools.md` has examples."""

from graphir.tools.comparing import Difference, diff
from graphir.tools.explaining import Explanation, explain
from graphir.tools.inner import watch, with_outputs
from graphir.tools.picture import Picture, draw
from graphir.tools.profiling import Profile, profile

__all__ = [
    "Difference",
    "Explanation",
    "Picture",
    "Profile",
    "diff",
    "draw",
    "explain",
    "profile",
    "watch",
    "with_outputs",
]
