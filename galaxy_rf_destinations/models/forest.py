"""A fitted forest as plain arrays, walked one level at a time for all trees and all jobs."""

from dataclasses import dataclass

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
    column: NDArray[np.int32]  # plus `width` where missing values go right
    threshold: NDArray[np.float32]
    left: NDArray[np.int32]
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
        column, threshold, left = self.column, self.threshold, self.left
        for _ in range(self.depth if depth is None else depth):
            cell = column[nodes] + row_starts if many else column[nodes]
            nodes = np.add(left[nodes], cells.take(cell) > threshold[nodes], dtype=np.intp)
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
