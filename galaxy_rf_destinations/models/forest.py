"""A fitted forest as plain arrays, walked one level at a time for all trees and all jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.models.features import Matrix

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

MAX_DEPTH = 64


@dataclass(frozen=True)
class Forest:
    """Siblings are neighbours, so a step is `left + (value > threshold)`.

    A leaf is its own left child under an infinite threshold, so every walk takes `depth` steps and none can loop.
    """

    width: int
    depth: int
    trees: int  # the roots are the first nodes
    column: NDArray[np.signedinteger[Any]]  # plus `width` where missing values go right
    threshold: NDArray[np.float32]
    left: NDArray[np.signedinteger[Any]]
    values: NDArray[np.float32]  # nodes x statistics

    def __post_init__(self) -> None:
        nodes = len(self.left)
        if not (
            0 < self.trees <= nodes
            and 0 <= self.depth <= MAX_DEPTH
            and self.column.shape == self.threshold.shape == self.left.shape == self.values.shape[:-1]
            and 0 <= self.left.min() <= self.left.max() < nodes
            and 0 <= self.column.min() <= self.column.max() < 2 * self.width
        ):
            raise InputError("its forest is malformed")

    def leaves(self, rows: Matrix, depth: int | None = None) -> Indices:
        """Rows x trees: the node that each row reaches, at most `depth` levels down."""
        # Each row twice: with missing values as the lowest of all, then as the highest.
        cells = np.concatenate((np.fmax(rows, -np.inf), np.fmin(rows, np.inf)), axis=1).ravel()
        many = len(rows) != 1
        nodes = np.arange(self.trees)
        if many:
            nodes = np.tile(nodes, len(rows))
            row_starts = np.repeat(np.arange(len(rows)) * 2 * self.width, self.trees)
        # numpy is several times faster with indices of its own size. Forests are stored with smaller ones.
        column, left = self.column.astype(np.intp, copy=False), self.left.astype(np.intp, copy=False)
        threshold = self.threshold
        for _ in range(self.depth if depth is None else depth):
            cell = column[nodes] + row_starts if many else column[nodes]
            goes_right = cells[cell] > threshold[nodes]
            nodes = left[nodes]
            nodes += goes_right
        return nodes.reshape(len(rows), self.trees)

    def predict(self, rows: Matrix) -> Floats:
        """Rows x statistics, averaged over the trees."""
        mean: Floats = np.add.reduce(self.values.take(self.leaves(rows), axis=0), axis=1, dtype=np.float64) / self.trees
        return mean

    def contributions(self, row: Matrix) -> Floats:
        """How far each column moved the first statistic, along the paths of one row."""
        path = np.concatenate([self.leaves(row, depth) for depth in range(self.depth + 1)])
        moves = np.diff(self.values[path, 0], axis=0)
        return np.bincount(self.column[path[:-1]].ravel() % self.width, moves.ravel(), self.width) / self.trees


class JoinedForests:
    """Several forests, walked as one. For a single job, a walk costs the same however many trees it has.

    A row is one row for each forest, side by side.
    """

    def __init__(self, forests: Sequence[Forest]) -> None:
        trees = np.array([forest.trees for forest in forests])
        self._first_trees, self._trees = trees.cumsum() - trees, trees[:, None]
        width, first_column, first_branch = sum(forest.width for forest in forests), 0, trees.sum()
        places, columns, lefts = [], [], []
        for forest, first_root in zip(forests, self._first_trees, strict=True):
            branches = len(forest.left) - forest.trees
            # All roots come first, as in any forest.
            places.append(np.concatenate((first_root + np.arange(forest.trees), first_branch + np.arange(branches))))
            lefts.append(places[-1][forest.left])
            columns.append(
                forest.column + np.intp(first_column) + (forest.column >= forest.width) * (width - forest.width)
            )
            first_column, first_branch = first_column + forest.width, first_branch + branches
        order = np.concatenate(places).argsort(kind="stable")
        self.forest = Forest(
            width=width,
            depth=max(forest.depth for forest in forests),
            trees=int(trees.sum()),
            column=np.concatenate(columns)[order],
            threshold=np.concatenate([forest.threshold for forest in forests])[order],
            left=np.concatenate(lefts)[order],
            values=np.concatenate([forest.values for forest in forests])[order],
        )

    def predict(self, rows: Matrix) -> Floats:
        """Rows x forests x statistics, each averaged over that forest's trees."""
        values = self.forest.values.take(self.forest.leaves(rows), axis=0)
        means: Floats = np.add.reduceat(values, self._first_trees, axis=1, dtype=np.float64) / self._trees
        return means
