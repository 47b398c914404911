"""Sizes that stay open until a call. `docs/sizes.md` describes them."""

from graphir.sizes.conditions import Condition as Condition
from graphir.sizes.conditions import at_least as at_least
from graphir.sizes.conditions import is_positive as is_positive
from graphir.sizes.conditions import is_zero as is_zero
from graphir.sizes.conditions import noting as noting
from graphir.sizes.conditions import plainest as plainest
from graphir.sizes.conditions import same as same
from graphir.sizes.conditions import same_shape as same_shape
from graphir.sizes.dim import Dim as Dim
from graphir.sizes.dim import as_symbol as as_symbol
from graphir.sizes.dim import is_open as is_open
from graphir.sizes.dim import larger as larger
from graphir.sizes.dim import needed as needed
from graphir.sizes.dim import never_negative as never_negative
from graphir.sizes.dim import smaller as smaller
from graphir.sizes.dim import substituted as substituted
from graphir.sizes.dim import symbol as symbol
from graphir.sizes.dim import symbols_of as symbols_of
from graphir.sizes.dim import typical as typical
from graphir.sizes.evaluation import Evaluation as Evaluation
from graphir.sizes.evaluation import Sizes as Sizes

__all__ = ["at_least", "larger", "same", "same_shape", "smaller"]
