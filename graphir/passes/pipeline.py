"""The passes that `compile` runs unless it is given others."""

from graphir.passes import (
    attention,
    canonical,
    codes,
    identities,
    layer_norm,
    masks,
    merging,
    padding,
    weights,
)
from graphir.passes.activations import recognise_activation
from graphir.passes.constants import fold_constants
from graphir.passes.duplicates import merge_duplicates
from graphir.passes.halves import widen_statistics
from graphir.passes.layout import settle_layout
from graphir.passes.rotary import recognise_rotary
from graphir.passes.siblings import merge_sibling_products
from graphir.rewriting.rules import Pass, rewrite_pass

_CLEAN_UP = (fold_constants, *identities.RULES, *merging.RULES, *canonical.RULES)
_RECOGNISE = (
    recognise_activation,
    *layer_norm.RULES,
    *attention.RULES,
    *masks.RULES,
    recognise_rotary,
)
_AFTER_LAYOUT = (canonical.transpose_as_reshape, canonical.transpose_as_pixel_shuffle)


def default_passes() -> list[Pass]:
    """A new list, to print, reorder or extend, and hand to `compile(passes=...)`."""
    return [
        rewrite_pass("keep_codes", codes.RULES),
        rewrite_pass("clean_up", _CLEAN_UP),
        merge_duplicates,
        rewrite_pass("recognise", _RECOGNISE),
        widen_statistics,
        settle_layout,
        rewrite_pass("tidy_layout", [*_CLEAN_UP, *_AFTER_LAYOUT, codes.select_codes]),
        rewrite_pass(
            "fold_into_products",
            [*padding.RULES, weights.fold_transpose_into_dense, weights.fold_affine],
        ),
        rewrite_pass("finish", [*_CLEAN_UP, weights.expand_batch_norm]),
        merge_sibling_products,
    ]
