"""What we record in a job's destination params: plain values for admins, and the state that retries resume from."""

from collections.abc import Mapping, Sequence
from typing import Any

from galaxy_rf_destinations.core.jobs import Resources
from galaxy_rf_destinations.policy.decision import Decision
from galaxy_rf_destinations.policy.plan import Attempt, Plan, Route

Note = dict[str, Any]


def first_note(decision: Decision) -> Note:
    plan = decision.plan
    note: Note = {
        "rf_mode": decision.mode,
        "rf_model": decision.prediction.model_version,
        "rf_reason": "; ".join(dict.fromkeys(decision.fallback_reasons().values())),
        "rf_plan": {
            "fallback": list(plan.fallback),
            "limits": list(plan.limits),
            "home": plan.home,
            "routes": [[route.environment, list(route.limits), list(route.held)] for route in plan.routes],
        },
    }
    for resource, source in decision.source.items():
        note[f"rf_{resource}_source"] = source
        if likely := decision.likely(resource):
            note[f"rf_{resource}_likely"] = round(likely, 2)
    # A shadowed job runs at home, wherever we would have sent it.
    environment = decision.environment if decision.mode == "enforce" else plan.home
    return with_attempts(note, [Attempt(decision.resources, environment)])


def with_attempts(note: Mapping[str, Any], attempts: Sequence[Attempt]) -> Note:
    resources, environment, _ = attempts[-1]
    return {
        **note,
        "rf_environment": environment,
        "rf_walltime_seconds": resources.walltime_seconds,
        "rf_memory_mb": resources.memory_mb,
        "rf_cores": resources.cores,
        "rf_attempts": [
            {**attempt.resources._asdict(), "environment": attempt.environment, "after": attempt.after}
            for attempt in attempts
        ],
    }


def attempts_in(note: Mapping[str, Any]) -> list[Attempt]:
    """Empty unless the note is ours and whole: files and databases can hold anything."""
    try:
        return [
            Attempt(Resources(*(int(entry[key]) for key in Resources._fields)), entry["environment"], entry["after"])
            for entry in note["rf_attempts"]
        ]
    except (KeyError, TypeError, ValueError):
        return []


def plan_in(note: Mapping[str, Any]) -> Plan:
    plan = note["rf_plan"]
    routes = (Route(environment, Resources(*limits), tuple(held)) for environment, limits, held in plan["routes"])
    return Plan(Resources(*plan["fallback"]), Resources(*plan["limits"]), plan["home"], tuple(routes))
