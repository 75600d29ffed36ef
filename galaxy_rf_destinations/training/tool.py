"""Everything that is learned from one tool's runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from galaxy_rf_destinations.config import Config, Training
from galaxy_rf_destinations.core.jobs import Run
from galaxy_rf_destinations.core.resources import RESOURCES, Resource
from galaxy_rf_destinations.core.units import DAY
from galaxy_rf_destinations.models.features import token
from galaxy_rf_destinations.models.forest import Floats
from galaxy_rf_destinations.models.model import ToolModel
from galaxy_rf_destinations.models.prediction import Conditions
from galaxy_rf_destinations.training.conditions import fit_conditions
from galaxy_rf_destinations.training.estimator import Examples, Recency, Trials, fit_with_trials
from galaxy_rf_destinations.training.samples import Samples, collect
from galaxy_rf_destinations.training.screening import learnable_features, screen

# Differences below these are noise that no request depends on.
SMALLEST_USE: dict[Resource, float] = {"walltime": 10, "memory": 128, "cores": 0.25}
# Memory drifts with reference data and with how it is measured. Runtime's rare long cases are worth remembering.
RECENCY: dict[Resource, Recency] = {"walltime": Recency(1, 0), "memory": Recency(0.5, 6), "cores": Recency(0.5, 6)}
SATURATED = "it fills whatever it is given"
OVERSIZED = "parameters beyond the limits"


class Summary(TypedDict):
    learned: dict[Resource, int]  # from how many runs
    skipped: dict[Resource, str]  # and why
    findings: dict[str, int]
    high_use: dict[Resource, float]  # the 99th percentile


@dataclass(frozen=True)
class FittedTool:
    model: ToolModel | None
    trials: dict[Resource, Trials]
    summary: Summary


def fit_tool(runs: Sequence[Run], config: Config) -> FittedTool:
    """`runs` are of one tool, oldest first."""
    samples = collect(runs)
    summary = Summary(learned={}, skipped={}, findings=dict(samples.findings), high_use={})
    for resource in RESOURCES:
        if reason := _why_skip(resource, samples, config.training):
            summary["skipped"][resource] = reason
    estimators, trials = {}, {}
    if len(summary["skipped"]) < len(RESOURCES):
        features, oversized = zip(*(learnable_features(run.job) for run in runs), strict=True)
        if any(oversized):
            summary["findings"][OVERSIZED] = sum(oversized)
        encoder = screen(features, config.training, config.for_tool(runs[-1].job.tool_id))
        users = np.array([token(run.job.user) if run.job.user else "" for run in runs])
        everything = Examples(encoder.encode(features), np.zeros(len(runs)), users, _bursts(runs))
        for resource in (name for name in RESOURCES if name not in summary["skipped"]):
            label = samples.labels[resource]
            examples = replace(everything, log_use=np.log(np.maximum(label, SMALLEST_USE[resource])))
            places = np.flatnonzero(~np.isnan(label))
            places = places[_inliers(examples[places], config.training)]
            examples, conditions = _on_usual_conditions(resource, examples[places], places, runs, samples)
            estimators[resource], trials[resource] = fit_with_trials(examples, encoder, conditions, RECENCY[resource])
            summary["learned"][resource] = len(places)
            summary["high_use"][resource] = float(np.nanquantile(label, 0.99))
    worth_keeping = estimators or samples.saturated or samples.usual.get("cores", 1) > 1
    model = ToolModel(estimators, samples.usual, samples.saturated, samples.needs_inputs) if worth_keeping else None
    return FittedTool(model, trials, summary)


def _why_skip(resource: Resource, samples: Samples, training: Training) -> str:
    measured = sum(resource in usage.used for usage in samples.usages)
    if resource in samples.saturated:
        return SATURATED
    if resource == "cores" and samples.usual.get("cores", 1) == 1:
        return "it runs on one core"
    if not measured:
        return "no usable metrics"
    labelled = int(np.count_nonzero(~np.isnan(samples.labels[resource])))
    return f"fewer than {training.min_runs} measured runs" if min(measured, labelled) < training.min_runs else ""


def _bursts(runs: Sequence[Run]) -> NDArray[np.intp]:
    numbers: dict[object, int] = {}
    keys = ((run.job.user, run.job.created // DAY) if run.job.created else place for place, run in enumerate(runs))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _inliers(examples: Examples, training: Training) -> NDArray[np.bool_]:
    """The paper's two ways to drop undetected errors, each set to drop 2% of runs."""
    keep: NDArray[np.bool_] = np.ones(len(examples), dtype=bool)
    if training.outliers == "trim" and len(examples) >= 100:
        low, high = np.quantile(examples.log_use, (0.01, 0.99))
        keep = (examples.log_use >= low) & (examples.log_use <= high)
    elif training.outliers == "isolation_forest" and len(examples) >= 100:
        from sklearn.ensemble import IsolationForest

        points = np.column_stack((np.nan_to_num(examples.rows[:, 0]), examples.log_use))
        keep = IsolationForest(contamination=0.02, random_state=0).fit_predict(points) > 0
    return keep


def _on_usual_conditions(
    resource: Resource, examples: Examples, places: NDArray[np.intp], runs: Sequence[Run], samples: Samples
) -> tuple[Examples, Conditions]:
    """Restates each use as if on the tool's usual cores and average hardware."""
    if resource == "cores" or "cores" not in samples.usual:
        prior, usual = Conditions(), 1
    else:
        usual = samples.usual["cores"]
        share = _parallel_share(samples.labels["cores"], usual) if resource == "walltime" else 0.5
        prior = Conditions(usual, share, direction=-1 if resource == "walltime" else 1)
    cores = [samples.usages[place].given.get("cores", usual) for place in places]
    environments = [(runs[place].destination or "") if resource == "walltime" else "" for place in places]
    sizes = examples.rows[:, 0].astype(float)
    conditions = fit_conditions(examples.log_use, examples.burst_weights(), sizes, np.array(cores), environments, prior)
    factors = {pair: conditions.log_factor(*pair) for pair in set(zip(cores, environments, strict=True))}
    offsets = [factors[pair] for pair in zip(cores, environments, strict=True)]
    return replace(examples, log_use=examples.log_use - offsets), conditions


def _parallel_share(busy: Floats, cores: int) -> float:
    """The share of the runtime with all cores at work. Without CPU metrics, assume all of it."""
    if cores == 1 or np.isnan(busy).all():
        return 1.0
    return float(np.clip((np.nanquantile(busy, 0.75) - 1) / (cores - 1), 0, 1))
