"""The passes that `compile` runs unless it is given others."""

from graphir.passes import canonical, identities, merging, padding, weights
from graphir.passes.constants import fold_constants
from graphir.passes.duplicates import merge_duplicates
from graphir.passes.layout import settle_layout
from graphir.rewrite import Pass, rewrite_pass

_CLEAN_UP = (fold_constants, *identities.RULES, *merging.RULES, *canonical.RULES)


def default_passes() -> list[Pass]:
    """A new list, to print, reorder or extend, and hand to `compile(passes=...)`."""
    return [
        rewrite_pass("clean_up", _CLEAN_UP),
        merge_duplicates,
        settle_layout,
        rewrite_pass("tidy_layout", [*_CLEAN_UP, canonical.transpose_as_reshape]),
        rewrite_pass(
            "fold_into_products",
            [*padding.RULES, weights.fold_transpose_into_dense, weights.fold_affine],
        ),
        rewrite_pass("finish", [*_CLEAN_UP, weights.expand_batch_norm]),
    ]
