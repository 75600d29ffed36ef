"""A decision in plain words."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from galaxy_rf_destinations.core.jobs import RESOURCES, Job, Resource, format_amount
from galaxy_rf_destinations.models.features import read_features
from galaxy_rf_destinations.models.model import Estimator, ToolModel
from galaxy_rf_destinations.policy.decision import Circumstances, Decision
from galaxy_rf_destinations.policy.note import attempts_in, plan_in

RANGE_FACTOR = 2.0  # either way: 95% of jobs
_MOST_FEATURES = 4
_LEAST_EFFECT = math.log(1.05)


def explain(job: Job, decision: Decision, model: ToolModel | None, confidence: dict[Resource, float]) -> list[str]:
    lines = [f"Job {job.id}, {job.tool_id}"]
    if decision.mode == "left_alone":
        return [*lines, "This tool is left alone: its environment's own request stands."]
    if decision.mode == "shadow":
        lines.append("Shadow mode: this request is recorded, and the job runs as it would without us.")
    if decision.environment:
        lines.append(f"Environment: {decision.environment}")
    for resource in RESOURCES:
        asked = format_amount(resource, decision.resources.amounts()[resource])
        lines += ["", f"{resource.capitalize()}: {asked} ({decision.source[resource]})"]
        if model and resource in decision.prediction.estimates:
            likely, low, high = (
                format_amount(resource, decision.likely(resource, factor) or 0)
                for factor in (0, -RANGE_FACTOR, RANGE_FACTOR)
            )
            estimator = model.estimators[resource]
            lines.append(f"  Likely {likely}; 95% of such jobs use {low} to {high}.")
            lines.append(f"  Learned from {estimator.runs:,} runs. The confidence factor is {confidence[resource]:g}.")
            if effects := feature_effects(job, estimator):
                named = (f"{name} (x{factor:.2g})" for name, factor in effects)
                lines.append(f"  Against the tool's typical job: {', '.join(named)}.")
        steps = (step for step in decision.steps if step.resource == resource)
        lines += [f"  {n}. {format_amount(resource, step.amount)}: {step.why}." for n, step in enumerate(steps, 1)]
    return [*lines, "", f"Models: {decision.prediction.model_version or 'none'}"]


def feature_effects(job: Job, estimator: Estimator) -> list[tuple[str, float]]:
    """The features that moved this job's estimate most, each with the factor that it multiplied it by."""
    moves = estimator.forest.contributions(estimator.encoder.encode([read_features(job)]))
    largest = np.argsort(-np.abs(moves))[:_MOST_FEATURES]
    return [
        (estimator.encoder.names[place], math.exp(moves[place]))
        for place in largest
        if abs(moves[place]) > _LEAST_EFFECT
    ]


def circumstances_in(note: Mapping[str, Any]) -> Circumstances | None:
    """As they were when Galaxy dispatched the job, if it went through our rule."""
    with suppress(KeyError, TypeError, ValueError):
        plan = plan_in(note)
        return Circumstances(
            plan.home, plan.fallback.amounts(), held={route.environment: route.held for route in plan.routes}
        )
    return None


def what_happened(note: Mapping[str, Any]) -> list[str]:
    attempts = attempts_in(note)
    lines = ["", f"At dispatch ({note.get('rf_mode')}, models {note.get('rf_model') or 'none'}):"] if attempts else []
    for number, (resources, environment, after) in enumerate(attempts, 1):
        asked = ", ".join(format_amount(*item) for item in resources.amounts().items())
        cause = (
            "" if after is None else f", after {'an unexplained failure' if after == 'unknown' else f'a {after} kill'}"
        )
        lines.append(f"  Attempt {number}: {asked} on {environment}{cause}.")
    return lines
