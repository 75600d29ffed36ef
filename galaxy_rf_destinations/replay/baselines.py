"""The learned methods that ours is compared with. Each gives predictions, and gets our headroom, floors and retries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from galaxy_rf_destinations.config import Config
from galaxy_rf_destinations.core.jobs import Job, Run
from galaxy_rf_destinations.core.resources import Resource
from galaxy_rf_destinations.history.labels import measure
from galaxy_rf_destinations.models.features import Matrix
from galaxy_rf_destinations.models.forest import Floats, Indices
from galaxy_rf_destinations.models.prediction import FACTORS, Estimate, Prediction
from galaxy_rf_destinations.training.screening import learnable_features, screen
from galaxy_rf_destinations.training.statistics import LEVELS

# Section 4.4 of Tyryshkina, Coraor and Nekrutenko (2019).
PAPERS_SETTINGS = {"n_estimators": 100, "max_depth": 12, "random_state": 0}
PAPERS_FEWEST_RUNS = 100


class DeviationForest:
    """The paper's forest. Its variance is that between the trees plus that within their leaves."""

    def __init__(self, rows: Matrix | Floats, use: Floats) -> None:
        self._forest = RandomForestRegressor(**PAPERS_SETTINGS).fit(rows, use)

    def leaves(self, rows: Matrix | Floats) -> Indices:
        leaves: Indices = self._forest.apply(rows)
        return leaves

    def mean_and_deviation(self, rows: Matrix | Floats) -> tuple[Floats, Floats]:
        trees = [estimator.tree_ for estimator in self._forest.estimators_]
        leaves = list(zip(trees, self.leaves(rows).T, strict=True))
        means = np.array([tree.value[leaf, 0, 0] for tree, leaf in leaves])
        within = np.mean([tree.impurity[leaf] for tree, leaf in leaves], axis=0)
        return means.mean(axis=0), np.sqrt(means.var(axis=0) + np.maximum(within, 0))


def percentile_predictions(past: Sequence[Run], jobs: Sequence[Job], config: Config) -> list[Prediction]:
    """The percentile of the tool's runs that each confidence factor stands for."""
    estimates = {
        resource: Estimate(np.quantile(np.log(use), LEVELS).tolist(), len(use))
        for resource, _, use in measured(past, config.training.min_runs)
    }
    return [Prediction(estimates)] * len(jobs)


def papers_predictions(past: Sequence[Run], jobs: Sequence[Job], config: Config) -> list[Prediction]:
    """One forest for each version of the tool, on untransformed use."""
    predictions, places = [Prediction() for _ in jobs], defaultdict(list)
    for place, job in enumerate(jobs):
        places[job.tool_id, job.tool_version].append(place)
    for version, its_places in places.items():
        runs = [run for run in past if (run.job.tool_id, run.job.tool_version) == version]
        for resource, examples, use in measured(runs, PAPERS_FEWEST_RUNS):
            features = [learnable_features(run.job)[0] for run in examples]
            encoder = screen(features, config.training, config.for_tool(version[0]))
            asked = [learnable_features(jobs[place])[0] for place in its_places]
            forest = DeviationForest(encoder.encode(features), use)
            mean, deviation = forest.mean_and_deviation(encoder.encode(asked))
            bounds = np.log(np.maximum(mean[:, None] + deviation[:, None] * FACTORS, 1)).tolist()
            for place, job_bounds in zip(its_places, bounds, strict=True):
                predictions[place].estimates[resource] = Estimate(job_bounds, len(use))
    return predictions


def measured(runs: Sequence[Run], fewest: int) -> Iterator[tuple[Resource, list[Run], Floats]]:
    used = [measure(run).used for run in runs]
    for resource in ("walltime", "memory"):
        pairs = [(run, amounts[resource]) for run, amounts in zip(runs, used, strict=True) if resource in amounts]
        if len(pairs) >= fewest:
            yield resource, [run for run, _ in pairs], np.array([amount for _, amount in pairs])
