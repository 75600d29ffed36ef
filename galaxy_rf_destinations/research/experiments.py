"""The experiments of Tyryshkina, Coraor and Nekrutenko (2019), under their shuffled folds and in time order."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestClassifier
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, TimeSeriesSplit

from galaxy_rf_destinations.models.forest import Floats, Indices
from galaxy_rf_destinations.replay.baselines import PAPERS_SETTINGS, DeviationForest
from galaxy_rf_destinations.research.datasets import Dataset

DEVIATIONS = (1, 2, 3)
SPLITS = {"shuffled": KFold(3, shuffle=True, random_state=0), "time_ordered": TimeSeriesSplit(3)}
_FEWEST_PER_BUCKET = 100
_CHUNK = 500

Figures = dict[str, float]


def compare(dataset: Dataset) -> dict[str, Figures]:
    """Each figure's mean over the folds, for each split. Interval sizes are in the unit of the dataset's use."""
    folds = [(split, fold) for split, splitter in SPLITS.items() for fold in splitter.split(dataset.rows)]
    found = Parallel(prefer="threads")(delayed(_one_fold)(dataset, *fold) for _, fold in folds)
    return {
        split: {
            name: float(np.mean([one[name] for (its, _), one in zip(folds, found, strict=True) if its == split]))
            for name in found[0]
        }
        for split in SPLITS
    }


def median_halving_edges(use: Floats) -> Floats:
    """Section 4.4: the first bucket ends at the median, the next at the median of the rest, and so on."""
    edges, rest = [0.0], use
    while len(above := rest[rest > np.median(rest)]) >= _FEWEST_PER_BUCKET:
        edges.append(float(np.median(rest)))
        rest = above
    return np.array([*edges, use.max()])


def _one_fold(dataset: Dataset, train: Indices, test: Indices) -> Figures:
    # The authors' code takes the logarithm of runtime, and leaves memory in bytes.
    scaled, unscaled = (np.log1p, np.expm1) if dataset.resource == "walltime" else (np.asarray, np.asarray)
    known, asked = dataset.rows[train], dataset.rows[test]
    target, truth = scaled(dataset.use[train]), scaled(dataset.use[test])
    forest = DeviationForest(known, target)
    mean, deviation = forest.mean_and_deviation(asked)
    figures = {"random_forest_r2": r2_score(truth, mean)}
    for name, model in (
        ("extra_trees", ExtraTreesRegressor(**PAPERS_SETTINGS)),
        ("gradient_boosting", GradientBoostingRegressor(**PAPERS_SETTINGS | {"max_depth": 3})),
    ):
        figures[f"{name}_r2"] = r2_score(truth, model.fit(known, target).predict(asked))

    def intervals(name: str, count: int, low: Floats, high: Floats) -> Figures:
        return {
            f"{name}_accuracy_{count}sd": float(np.mean((low <= truth) & (truth <= high))),
            f"{name}_interval_{count}sd": float(np.mean(unscaled(high) - unscaled(low))),
        }

    levels = [NormalDist().cdf(sign * count) for count in DEVIATIONS for sign in (-1, 1)]
    quantiles = np.concatenate(list(_quantiles(forest.leaves(known), target, forest.leaves(asked), levels)), axis=1)
    for count in DEVIATIONS:
        figures |= intervals("deviation_forest", count, mean - count * deviation, mean + count * deviation)
    for count, (low, high) in zip(DEVIATIONS, quantiles.reshape(len(DEVIATIONS), 2, -1), strict=True):
        figures |= intervals("quantile_forest", count, low, high)

    edges = median_halving_edges(dataset.use[train])
    bucket = np.searchsorted(edges[1:-1], dataset.use)
    predicted = RandomForestClassifier(**PAPERS_SETTINGS).fit(known, bucket[train]).predict(asked)
    return figures | {
        "classifier_accuracy": float(np.mean(predicted == bucket[test])),
        "classifier_interval": float(np.diff(edges)[predicted].mean()),
        "classifier_buckets": len(edges) - 1,
    }


def _quantiles(known_leaves: Indices, target: Floats, asked_leaves: Indices, levels: list[float]) -> Iterator[Floats]:
    """Meinshausen's quantile regression forest: a known run weighs as much as it shares leaves with the asked one."""
    order, trees = np.argsort(target), known_leaves.shape[1]
    nodes = max(known_leaves.max(), asked_leaves.max()) + 1

    def membership(leaves: Indices) -> Any:
        columns = (leaves + nodes * np.arange(trees)).ravel()
        starts = trees * np.arange(len(leaves) + 1)
        return sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(len(leaves), nodes * trees))

    known, asked = membership(known_leaves[order]), membership(asked_leaves)
    shares = (known / np.maximum(known.sum(axis=0), 1)).T.tocsr() / trees
    for start in range(0, len(asked_leaves), _CHUNK):
        cumulative = (asked[start : start + _CHUNK] @ shares).toarray().cumsum(axis=1)
        yield np.array([target[order][(cumulative >= level).argmax(axis=1)] for level in levels])
