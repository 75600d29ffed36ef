"""From scikit-learn's trees to our arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from galaxy_rf_destinations.models.forest import Forest


def export_forest(estimators: Sequence[Any]) -> Forest:
    """The values are the trees' own predictions, at every node."""
    trees = [estimator.tree_ for estimator in estimators]
    starts = np.cumsum([0] + [tree.node_count for tree in trees])[:-1]

    def joined(name: str) -> Any:
        return np.concatenate([getattr(tree, name) for tree in trees])

    shift = np.repeat(starts, [tree.node_count for tree in trees])
    splits = np.flatnonzero(joined("children_left") >= 0)
    children = np.column_stack((joined("children_left"), joined("children_right")))[splits] + shift[splits, None]
    order = np.concatenate((starts, children.ravel()))  # new place -> old place

    width = trees[0].n_features
    left, column, threshold = np.argsort(order), np.zeros(len(order)), np.full(len(order), np.inf, dtype=np.float32)
    left[splits] = len(trees) + 2 * np.arange(len(splits))
    column[splits] = (joined("feature") + width * (joined("missing_go_to_left") == 0))[splits]
    # scikit-learn compares float32 values with float64 thresholds; rounding down keeps every comparison.
    # It splits missing from present values at infinity, which must stay below the infinity that we use for missing.
    exact = np.minimum(joined("threshold")[splits], np.finfo(np.float32).max)
    rounded = exact.astype(np.float32)
    threshold[splits] = np.nextafter(rounded, np.float32(-np.inf), out=rounded, where=rounded > exact)
    return Forest(
        width=width,
        depth=max(tree.max_depth for tree in trees),
        trees=len(trees),
        column=column[order].astype(np.int32),
        threshold=threshold[order],
        left=left[order].astype(np.int32),
        values=joined("value")[order, :, 0].astype(np.float32),
    )
