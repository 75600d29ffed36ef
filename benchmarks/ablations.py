"""What each part of the method contributes: the scored periods again, with one part taken out.

Every row is at the lowest confidence factor that stays safe, found in hindsight as the rivals' settings were, so rows
compare at the same risk. No default is chosen from this table.
"""

import multiprocessing
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import Record, print_markdown
from splits import TASKS, Figures, Task

from galaxy_rf_destinations.config import Config
from galaxy_rf_destinations.core.jobs import Run, tool_family
from galaxy_rf_destinations.history.records import read_job, read_run
from galaxy_rf_destinations.models.model import Evidence
from galaxy_rf_destinations.models.prediction import FACTORS
from galaxy_rf_destinations.models.predictor import Calibrations, Calibrator, Predictor, predict
from galaxy_rf_destinations.models.store import NO_MODEL
from galaxy_rf_destinations.policy.decision import decide
from galaxy_rf_destinations.training import estimator, samples, tool
from galaxy_rf_destinations.training.calibration import calibrate_tools
from galaxy_rf_destinations.training.tool import FittedTool, fit_tool

COST = {"walltime": "reserved_over_used", "memory": "wasted_gib_per_job"}


def plain_deviations(_: Calibrator, evidence: np.ndarray) -> np.ndarray:
    known = Evidence(*np.moveaxis(evidence, 2, 0)[..., None])
    return known.expected + known.typical + np.hypot(known.between_trees, known.within_leaves) * FACTORS


# Each has the settings to change, and the names to replace.
ABLATIONS = {
    "The whole method": ({}, []),
    "No calibration: the forest's mean and deviation": ({}, [(Calibrator, "log_bounds", plain_deviations)]),
    "No forest: the percentiles by input size alone": (
        {},
        [(estimator, "TREE_SETTINGS", {"min_samples_split": 10**9})],
    ),
    "No parameters": ({"tools": {"*": {"drop_parameters": ["*"]}}}, []),
    "No recency": ({}, [(tool, "RECENCY", dict.fromkeys(tool.RECENCY, estimator.Recency(1e9, 0)))]),
    "No discount for bursts": ({}, [(estimator.Examples, "burst_weights", lambda self: np.ones(len(self)))]),
    "No user's latest runs": ({}, [(estimator, "_users_latest", lambda users, residuals: {})]),
    "Rare kills not treated as hangs": ({}, [(samples, "_RARE_KILLS", 0)]),
    "No memory headroom": ({"memory_headroom": 0}, []),
    "With `outliers: trim`": ({"training": {"outliers": "trim"}}, []),
    "With `outliers: isolation_forest`": ({"training": {"outliers": "isolation_forest"}}, []),
}
# The memory data has no parameters, users or killed jobs.
NOT_APPLICABLE = {
    "walltime": ["No memory headroom"],
    "memory": ["No parameters", "No user's latest runs", "Rare kills not treated as hangs"],
}
# Forked workers inherit these, and the replaced names.
_runs: dict[str, list[Run]] = {}


def _fit(name: str, config: Config) -> tuple[str, FittedTool]:
    return name, fit_tool(_runs[name][-config.training.max_runs :], config)


def best_safe(task: Task, later: list[Record], settings: dict, replacements: list) -> tuple[float, Figures]:
    settings = {"data_dir": Path(), "limits": {"max_memory": "1TB"}, **settings}
    jobs = list(map(read_job, later))
    with ExitStack() as replaced:
        for replacement in replacements:
            replaced.enter_context(patch.object(*replacement))
        with multiprocessing.get_context("fork").Pool() as pool:
            fitted = dict(pool.starmap(_fit, [(name, Config(**settings)) for name in _runs], chunksize=1))
        calibrations = Calibrations(calibrate_tools({name: fit.trials for name, fit in fitted.items()}))
        predictors = {name: Predictor(fit.model, calibrations) for name, fit in fitted.items() if fit.model}
        predictions = predict(jobs, lambda name: predictors.get(name, NO_MODEL))

    def figures_at(factor: float) -> Figures:
        config = Config(**settings, confidence_factor=factor)
        requests = (
            decide(job, config, prediction).resources for job, prediction in zip(jobs, predictions, strict=True)
        )
        return task.score(later, [{"id": job.id, **asked._asdict()} for job, asked in zip(jobs, requests, strict=True)])

    unsafe, safe = 0.0, 4.0
    while safe - unsafe > 0.04:
        middle = (unsafe + safe) / 2
        unsafe, safe = (unsafe, middle) if task.is_safe(figures_at(middle)) else (middle, safe)
    return safe, figures_at(safe)


if __name__ == "__main__":
    cells = defaultdict(list)
    for task in (task for task in TASKS if task.resource in COST):
        past, later = task.split(task.scored_from)
        _runs.clear()
        while past:
            run = read_run(past.pop())
            _runs.setdefault(tool_family(run.job.tool_id), []).append(run)
        for runs in _runs.values():
            runs.reverse()
        for name, (settings, replacements) in ABLATIONS.items():
            if name in NOT_APPLICABLE[task.resource]:
                cells[name] += ["", ""]
                continue
            factor, figures = best_safe(task, later, settings, replacements)
            cost = f"{figures[COST[task.resource]]:.2f}" if task.is_safe(figures) else "never safe"
            cells[name] += [cost, f"{factor:.2f}"]
            print(task.resource, name, figures, file=sys.stderr)
    header = ["", "Walltime: reserved / used", "At factor", "Memory: GiB wasted per job", "At factor"]
    print_markdown(header, ([name, *row] for name, row in cells.items()))
