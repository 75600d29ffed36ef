"""A decision in plain words."""

import math

import numpy as np

from galaxy_rf_destinations.core.attempts import Failure
from galaxy_rf_destinations.core.jobs import Job
from galaxy_rf_destinations.core.plan import Environment
from galaxy_rf_destinations.core.record import Params, SizingRecord, attempts_in, sites_amounts_in
from galaxy_rf_destinations.core.resources import RESOURCES, Resource, format_amount, format_amounts
from galaxy_rf_destinations.models.features import read_features
from galaxy_rf_destinations.models.model import Estimator, ToolModel
from galaxy_rf_destinations.policy.decision import RANGE_FACTOR, Decision
from galaxy_rf_destinations.policy.planning import NOT_SIZED, Dispatch

FAILURES: dict[Failure, str] = {
    "walltime": "ran out of time",
    "memory": "ran out of memory",
    "unknown": "failed for no known reason",
    "tool": "ended with the tool's own error",
    "rejected": "asked for what the cluster would not give",
    "cancelled": "was cancelled",
}
_MOST_FEATURES = 4
_LEAST_EFFECT = math.log(1.05)


def explain(job: Job, decision: Decision, model: ToolModel | None, confidence: dict[Resource, float]) -> list[str]:
    lines = [f"Job {job.id}, {job.tool_id}"]
    if decision.mode == "left_alone":
        return [*lines, "This tool is left alone: its environment's own request stands."]
    if decision.mode == "shadow":
        lines.append("Shadow mode: this request is recorded, and the job runs as it would without us.")
    if decision.attempt.environment:
        lines.append(f"Environment: {decision.attempt.environment}")
    for resource in RESOURCES:
        asked, choice = format_amount(resource, decision.attempt.wanted().get(resource)), decision.choices[resource]
        lines += ["", f"{resource.capitalize()}: {asked} ({choice.source})"]
        if model and resource in decision.prediction.estimates:
            lines += _estimate(job, decision, resource, model.estimators[resource], confidence[resource])
        lines += [
            f"  {n}. {format_amount(resource, amount)}: {why}." for n, (amount, why) in enumerate(choice.steps, 1)
        ]
        if resource == "walltime" and decision.attempt.min_walltime:
            lines.append(
                "  The job is submitted with the site's own time. Slurm is offered this one if it has to wait."
            )
    return [*lines, "", f"Models: {decision.prediction.model_version or 'none'}"]


def _estimate(job: Job, decision: Decision, resource: Resource, estimator: Estimator, factor: float) -> list[str]:
    likely, low, high = (
        format_amount(resource, decision.likely(resource, deviations))
        for deviations in (0, -RANGE_FACTOR, RANGE_FACTOR)
    )
    lines = [
        f"  Likely {likely}; 95% of such jobs use {low} to {high}.",
        f"  Learned from {estimator.runs:,} runs. The confidence factor is {factor:g}.",
    ]
    if effects := feature_effects(job, estimator):
        named = (f"{name} (x{effect:.2g})" for name, effect in effects)
        lines.append(f"  Against the tool's typical job: {', '.join(named)}.")
    return lines


def feature_effects(job: Job, estimator: Estimator) -> list[tuple[str, float]]:
    """The features that moved this job's estimate most, each with the factor that it multiplied it by."""
    moves = estimator.forest.contributions(estimator.encoder.encode([read_features(job)]))
    largest = np.argsort(-np.abs(moves))[:_MOST_FEATURES]
    return [
        (estimator.encoder.names[place], math.exp(moves[place]))
        for place in largest
        if abs(moves[place]) > _LEAST_EFFECT
    ]


def dispatch_in(params: Params) -> Dispatch | None:
    """As it was when Galaxy dispatched the job, if we sized it."""
    if record := SizingRecord.read(params):
        home = record.plan.home
        kept = {name: why for name, why in home.kept.items() if why != NOT_SIZED}  # today's configuration decides that
        return Dispatch(home._replace(kept=kept), {route.id: route for route in record.plan.routes}, live=True)
    if stated := sites_amounts_in(params):
        return Dispatch(Environment(str(params.get("rf_environment") or ""), stated))
    return None


def what_happened(params: Params) -> list[str]:
    attempts = attempts_in(params)
    if not attempts:
        return []
    lines = ["", f"At dispatch ({params.get('rf_mode')}, models {params.get('rf_model') or 'none'}):"]
    for number, attempt in enumerate(attempts, 1):
        ending = f" It {FAILURES[attempt.failure]}." if attempt.failure in FAILURES else ""
        lines.append(f"  Attempt {number}: {format_amounts(attempt.amounts)} on {attempt.environment}.{ending}")
    return lines
