"""The one decision function. The rule, the TPV helper, every command and the service all call `decide`."""

import hashlib
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from galaxy_rf_destinations.config import Config, ToolSettings
from galaxy_rf_destinations.core.jobs import RESOURCES, Amounts, Job, Resource, Resources
from galaxy_rf_destinations.core.units import HOUR, MINUTE, UNLIMITED
from galaxy_rf_destinations.models.prediction import Prediction
from galaxy_rf_destinations.policy.plan import Plan, Route

Source = Literal["model", "borrowed", "fallback", "fixed", "user", "usual", "experiment"]

_USER_UNITS: Amounts = {"walltime": HOUR, "memory": 1024, "cores": 1}
_GRAIN: Amounts = {"walltime": MINUTE, "memory": 1, "cores": 1}


@dataclass(slots=True)
class Circumstances:
    """What Galaxy knows of a job besides the job itself. From a file, nothing is known."""

    environment: str = ""
    stated: Amounts = field(default_factory=dict)  # what that environment gives today
    minimums: Amounts = field(default_factory=dict)  # declared by the tool
    # For each usable environment, the resources that may not be lowered there. None: any is usable.
    held: Mapping[str, tuple[Resource, ...]] | None = None
    runs_once: bool = False  # by its type, the tool is unsafe to rerun or has no natural runtime
    frozen: tuple[Resource, ...] = ()  # set by another router, and not ours to change


class Step(NamedTuple):
    resource: Resource
    amount: int
    why: str  # never holds a user's text


@dataclass(slots=True)
class Decision:
    resources: Resources
    source: dict[Resource, Source]
    environment: str
    mode: Literal["enforce", "shadow", "left_alone"]
    steps: list[Step]
    plan: Plan
    prediction: Prediction

    def likely(self, resource: Resource, factor: float = 0) -> float | None:
        """The median use, or the use that many standard deviations from it, on the cores and environment chosen."""
        estimate = self.prediction.estimates.get(resource)
        return estimate.at(factor, self.resources.cores, self.environment) if estimate else None

    def fallback_reasons(self) -> dict[Resource, str]:
        first_steps = {step.resource: step.why for step in reversed(self.steps)}
        return {name: first_steps[name] for name in RESOURCES if self.source[name] == "fallback"}


def decide(job: Job, config: Config, prediction: Prediction, circumstances: Circumstances | None = None) -> Decision:
    circumstances = circumstances or Circumstances()
    settings = config.for_tool("" if job.user_defined else job.tool_id)
    if circumstances.runs_once if settings.leave_alone is None else settings.leave_alone:
        return _left_alone(settings, circumstances)

    enforced = settings.mode == "enforce" and (
        settings.enforce_share == 1 or _draw(job, "mode") < settings.enforce_share
    )
    # A shadow decision risks nothing, so it shows what would be asked once retries are wired.
    plan = _plan(config, settings, circumstances, prediction.usual, circumstances.held if enforced else None)
    fallback, limits = plan.fallback.amounts(), plan.limits.amounts()
    chosen = _user_choices(job, config)
    accounts: dict[str, tuple[dict[Resource, Source], list[Step]]] = {}

    def origin(resource: Resource, cores: int, environment: str) -> tuple[float, Source, str]:
        if resource in circumstances.frozen:
            return fallback[resource], "fallback", "another rule sets it"
        if resource in chosen:
            return chosen[resource], "user", "chosen by the user"
        if resource in settings.fixed:
            return settings.fixed[resource], "fixed", "fixed for this tool in the configuration"
        if resource == "cores" and config.vary_cores_share and limits[resource] > 1:
            share = _draw(job, "cores") / config.vary_cores_share
            if share < 1:
                return share * limits[resource], "experiment", "drawn at random, to learn how the tool scales"
        if estimate := prediction.estimates.get(resource):
            amount = estimate.at(settings.confidence[resource], cores, environment)
            if prediction.out_of_range and amount < fallback[resource]:
                return fallback[resource], "fallback", "the input is far larger than any in the tool's history"
            if estimate.borrowed:
                return amount, "borrowed", "another site's estimate at the confidence factor"
            return amount, "model", "the estimate at the confidence factor"
        if resource in prediction.saturated:
            return (
                prediction.usual[resource],
                "usual",
                "the tool fills whatever it is given, so it keeps its usual amount",
            )
        if (
            resource == "cores"
            and resource not in circumstances.stated | settings.own_fallback
            and resource in prediction.usual
        ):
            return fallback[resource], "usual", "the tool's usual allocation"
        return fallback[resource], "fallback", prediction.problem or "the tool's history has too few measurements of it"

    def request_on(route: Route) -> Resources:
        amounts: Amounts = {}
        sources: dict[Resource, Source] = dict.fromkeys(RESOURCES, "fallback")
        steps: list[Step] = []
        for resource in ("cores", "walltime", "memory"):  # time and memory depend on the cores
            exact, source, why = origin(resource, amounts.get("cores", 0), route.environment)
            if resource in route.held and exact < fallback[resource]:
                exact, source, why = fallback[resource], "fallback", "it is not safe to lower in this environment"
            amount = min(max(math.ceil(exact / _GRAIN[resource]), 1) * _GRAIN[resource], UNLIMITED)
            steps.append(Step(resource, amount, why))
            if resource == "memory" and source in ("model", "borrowed") and config.memory_headroom:
                # Page cache adds gigabytes to a peak at random, and for a small job they are cheap to cover.
                amount += min(2 * amount, config.memory_headroom)
                steps.append(Step(resource, amount, "with headroom"))
            # The fallback and a fixed value are the admin's own word, so the floors leave them be.
            if amount < settings.floors[resource] and source not in ("fallback", "fixed"):
                steps.append(Step(resource, settings.floors[resource], "raised to the floor"))
            if steps[-1].amount < circumstances.minimums.get(resource, 0):
                steps.append(Step(resource, circumstances.minimums[resource], "raised to the tool's declared minimum"))
            if steps[-1].amount > limits[resource]:
                steps.append(Step(resource, limits[resource], "cut to the limit"))
            amounts[resource], sources[resource] = steps[-1].amount, source
        accounts[route.environment] = sources, steps
        return Resources.of(amounts)

    resources, environment, _ = plan.place(request_on)
    sources, steps = accounts[environment]
    return Decision(resources, sources, environment, "enforce" if enforced else "shadow", steps, plan, prediction)


def _left_alone(settings: ToolSettings, circumstances: Circumstances) -> Decision:
    as_it_is = Resources.of(settings.site_fallback | settings.own_fallback | circumstances.stated)
    home = circumstances.environment
    steps = [Step(name, amount, "the tool is left alone") for name, amount in as_it_is.amounts().items()]
    plan = Plan(as_it_is, as_it_is, home, (Route(home, as_it_is),))
    return Decision(as_it_is, dict.fromkeys(RESOURCES, "fallback"), home, "left_alone", steps, plan, Prediction())


def _plan(
    config: Config,
    settings: ToolSettings,
    circumstances: Circumstances,
    usual: Amounts,
    held: Mapping[str, tuple[Resource, ...]] | None,
) -> Plan:
    home = circumstances.environment
    fallback = dict(settings.site_fallback)
    fallback["cores"] = max(fallback["cores"], usual.get("cores", 1))
    # The site's limits bind our defaults, but take away nothing that an environment gives today.
    fallback = _at_most(_at_most(fallback, settings.site_limits) | circumstances.stated, settings.own_limits)
    fallback = _at_most(fallback | settings.own_fallback, settings.own_limits)
    # A fixed value is the admin's word that the cluster can give as much.
    roomy = fallback | {name: max(amount, fallback[name]) for name, amount in settings.fixed.items()}
    stated_limits = settings.site_limits | settings.own_limits
    frozen = {name: fallback[name] for name in circumstances.frozen}
    limits = Resources.of(roomy | stated_limits | frozen).raised_to(Resources.of(fallback))

    routes: list[Route] = []
    if config.routing and (not home or any(entry.environment == home for entry in config.routing)):
        for entry in config.routing:
            if held is None or entry.environment in held:
                ceilings = entry.amounts("max_")
                ceilings = _at_most(
                    limits.amounts() | ceilings, {name: limits.amounts()[name] for name in stated_limits}
                )
                routes.append(Route(entry.environment, Resources.of(ceilings), held[entry.environment] if held else ()))
    # The last route must be able to take the last attempt, so it sets the limits.
    if routes and routes[-1].limits.covers(Resources.of(fallback)):
        limits = routes[-1].limits
    else:
        routes.append(Route(home, limits, held.get(home, RESOURCES) if held is not None else ()))
    return Plan(Resources.of(fallback), limits, home, tuple(routes))


def _at_most(amounts: Amounts, ceilings: Amounts) -> Amounts:
    return {name: min(amount, ceilings.get(name, amount)) for name, amount in amounts.items()} if ceilings else amounts


def _user_choices(job: Job, config: Config) -> dict[Resource, float]:
    form = job.parameters.get("__job_resource")
    if not isinstance(form, dict) or str(form.get("__job_resource__select")).lower() not in ("yes", "true", "1"):
        return {}
    chosen = {}
    for resource, unit in _USER_UNITS.items():
        with suppress(TypeError, ValueError):  # blanks are common
            amount = float(form.get(getattr(config.user_fields, resource), "")) * unit
            if amount > 0:
                chosen[resource] = min(amount, UNLIMITED)
    return chosen


def _draw(job: Job, purpose: str) -> float:
    """Uniform on [0, 1), and the same whenever it is asked for the same job."""
    return int.from_bytes(hashlib.blake2s(f"{purpose}{job.id}".encode(), digest_size=4).digest(), "big") / 2**32
