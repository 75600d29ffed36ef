"""From a tool's model and the site's calibration to predictions, for all resources at once."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Job, tool_family
from galaxy_rf_destinations.models.features import Features, Matrix, read_features, token
from galaxy_rf_destinations.models.forest import Floats, JoinedForests
from galaxy_rf_destinations.models.model import BORROWED, Calibration, Evidence, ToolModel
from galaxy_rf_destinations.models.prediction import FACTORS, Estimate, Prediction

# An input this many times the largest seen gets at least the fallback.
FAR_OUT = math.log(8)
# The leaves of more jobs than this do not fit the processor's cache.
_JOBS_AT_ONCE = 512


class Calibrator:
    """The calibrations of several resources, applied together."""

    def __init__(self, calibrations: Sequence[Calibration]) -> None:
        self._forests = JoinedForests([calibration.forest for calibration in calibrations])
        # A resource with fewer bands than another gets edges that nothing passes.
        self._edges = np.full((len(calibrations), max(len(one.edges) for one in calibrations)), math.inf)
        for edges, calibration in zip(self._edges, calibrations, strict=True):
            edges[: len(calibration.edges)] = calibration.edges
        self._corrections = np.concatenate([calibration.corrections for calibration in calibrations])
        self._first_bands = np.cumsum([0, *(len(calibration.corrections) for calibration in calibrations[:-1])])

    def log_bounds(self, evidence: Matrix) -> Floats:
        """From jobs x resources x Evidence, to jobs x resources x FACTORS."""
        expected = evidence[:, :, :1]
        bands = self._first_bands + np.add.reduce(expected > self._edges, axis=2)
        bounds = expected + self._forests.predict(evidence.reshape(len(evidence), -1))
        bounds += self._corrections.take(bands, axis=0)
        rising: Floats = np.maximum.accumulate(bounds, axis=2)
        return rising


class Calibrations:
    """A site's, by resource. Tools that have the same resources share a Calibrator."""

    def __init__(self, by_name: dict[str, Calibration]) -> None:
        self._by_name = by_name
        self._joined: dict[tuple[str, ...], Calibrator] = {}

    def for_model(self, model: ToolModel) -> Calibrator:
        names = tuple(BORROWED if estimator.borrowed else name for name, estimator in model.estimators.items())
        if names not in self._joined:
            self._joined[names] = Calibrator([self._by_name[name] for name in names])
        return self._joined[names]


class Predictor:
    """One tool's."""

    def __init__(self, model: ToolModel, calibrations: Calibrations) -> None:
        self._model = model
        if not model.estimators:
            return
        estimators = model.estimators.values()
        self._forests = JoinedForests([estimator.forest for estimator in estimators])
        self._calibrator = calibrations.for_model(model)
        # The first of each estimator's features is the input's size.
        self._size_columns = [0, *accumulate(estimator.forest.width for estimator in estimators)][:-1]
        unbounded = np.full(len(FACTORS), math.inf)
        self._ceilings = np.array(
            [estimator.log_ceilings if name == "cores" else unbounded for name, estimator in model.estimators.items()]
        )
        # A handler keeps hundreds of predictors, so none holds its forests twice.
        sharing = {name: replace(one, forest=self._forests.forest) for name, one in model.estimators.items()}
        self._model = replace(model, estimators=sharing)

    def predict(self, jobs: Sequence[Job], version: str = "") -> list[Prediction]:
        predictions, usable = [], []
        for job in jobs:
            predictions.append(prediction := Prediction(usual=self._model.usual, model_version=version))
            try:
                usable.append((job, self._features(job), prediction))
                prediction.saturated = self._model.saturated
            except InputError as error:
                prediction.problem = str(error)
        if self._model.estimators:
            for start in range(0, len(usable), _JOBS_AT_ONCE):
                self._estimate(usable[start : start + _JOBS_AT_ONCE])
        return predictions

    def _features(self, job: Job) -> Features:
        if any(item.size is None for item in job.inputs):
            raise InputError("an input's size is unknown")
        if self._model.needs_inputs and not job.inputs:
            raise InputError("it has no inputs, unlike the tool's other jobs")
        return read_features(job)

    def _estimate(self, usable: Sequence[tuple[Job, Features, Prediction]]) -> None:
        """Fills in the predictions."""
        estimators = self._model.estimators
        evidence = self._evidence(usable)
        bounds = np.minimum(self._calibrator.log_bounds(np.array(evidence, dtype=np.float32)), self._ceilings)
        for (job, _, prediction), its_evidence, its_bounds in zip(usable, evidence, bounds.tolist(), strict=True):
            # Zero may be a size that Galaxy has not filled in, so such a job covers the tool's runs of any size.
            any_size = job.inputs and not any(item.size for item in job.inputs)
            for (name, estimator), known, log_bounds in zip(estimators.items(), its_evidence, its_bounds, strict=True):
                if any_size:
                    log_bounds = list(map(max, log_bounds, estimator.percentiles))
                prediction.estimates[name] = Estimate(
                    log_bounds, estimator.runs, estimator.conditions, estimator.borrowed
                )
                prediction.out_of_range |= known.beyond_largest > FAR_OUT

    def _evidence(self, usable: Sequence[tuple[Job, Features, Prediction]]) -> list[list[Evidence]]:
        """For each job, of each resource."""
        estimators = self._model.estimators.values()
        cells: list[float] = []
        for _, features, _ in usable:
            for estimator in estimators:
                cells += estimator.encoder.row(features)
        rows = np.array(cells, dtype=np.float32).reshape(len(usable), -1)
        statistics, sizes = self._forests.predict(rows).tolist(), rows.take(self._size_columns, axis=1).tolist()
        evidence = []
        for (job, _, _), its_statistics, its_sizes in zip(usable, statistics, sizes, strict=True):
            user = token(job.user) if job.user else ""
            parts = zip(estimators, its_statistics, its_sizes, strict=True)
            evidence.append([estimator.evidence(found, size, user) for estimator, found, size in parts])
        return evidence


def predict(
    jobs: Sequence[Job], predictor_for: Callable[[str], Predictor | str], version: str = ""
) -> list[Prediction]:
    """For jobs of any tools. `predictor_for` gives a tool's predictor, or the reason why there is none."""
    places = defaultdict(list)
    for place, job in enumerate(jobs):
        places[None if job.user_defined else tool_family(job.tool_id)].append(place)
    predictions: dict[int, Prediction] = {}
    for tool, its_places in places.items():
        predictor = "a user-defined tool never borrows a model" if tool is None else predictor_for(tool)
        if isinstance(predictor, str):
            predictions.update(dict.fromkeys(its_places, Prediction(problem=predictor, model_version=version)))
        else:
            found = predictor.predict([jobs[place] for place in its_places], version)
            predictions.update(zip(its_places, found, strict=True))
    return [predictions[place] for place in range(len(jobs))]
