"""Our rule in front of TPV, which keeps doing the routing.

We call TPV, and its expressions call us back for cores and memory, so that all it renders from them, such as a Java
heap, follows. Its destination then gets our walltime and, if lowered, the id and retry rules of a static twin.
"""

import copy
import math
import re
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import RESOURCES, Amounts, Resource, Resources
from galaxy_rf_destinations.core.units import parse_size
from galaxy_rf_destinations.galaxy.site import LiveJob, copy_of, wiring_of
from galaxy_rf_destinations.galaxy.wiring import TWIN_SUFFIX, Environment, Hazard
from galaxy_rf_destinations.models.live import warn
from galaxy_rf_destinations.policy.note import Note, attempts_in, first_note, plan_in, with_attempts
from galaxy_rf_destinations.schedulers import slurm

DISPATCHER_KEY = "rf_dispatcher"
_TPV_UNIT: Amounts = {"cores": 1, "memory": 1024}
_HEAP = re.compile(r"-Xm[xs](\d+[kmgtKMGT])")


@dataclass
class _Exchange:
    """What passes between us and TPV's expressions during one mapping."""

    job: LiveJob | None = None  # to decide on when asked
    pinned: Amounts = field(default_factory=dict)  # or else to hand over
    sites_own: Amounts = field(default_factory=dict)
    handed: Amounts = field(default_factory=dict)


_exchange: ContextVar[_Exchange | None] = ContextVar("exchange", default=None)


def tailored_amount(resource: Resource, sites_own: float | None) -> float | None:
    exchange = _exchange.get()
    if exchange is None:
        warn("Lowering nothing in TPV, as jobs reach it without passing our rule. Fix: see docs/tpv.md")
    if exchange is None or not sites_own:
        return sites_own
    try:
        unit = _TPV_UNIT[resource]
        own = exchange.sites_own[resource] = math.ceil(float(sites_own) * unit)
        amount = exchange.pinned.get(resource, own)
        if exchange.job:
            decision = exchange.job.decide("", exchange.sites_own, None)
            amount = decision.resources.amounts()[resource] if decision.mode == "enforce" else own
        exchange.handed[resource] = amount
        # Whole GB, as many TPV templates truncate with int(mem).
        whole = math.ceil(amount / unit)
        return min(whole, sites_own) if amount <= own else whole
    except Exception as error:
        warn(f"Leaving a job's {resource} as TPV has it: {error!r}", exc_info=True)
        return sites_own


def first_attempt(app: Any, job_wrapper: Any, job: LiveJob, dispatcher: str) -> Any:
    exchange = _Exchange(job)
    destination = _map(app, job_wrapper, dispatcher, exchange)
    own = Environment.of(destination)
    stated = wiring_of(app).stated(own) | exchange.sites_own
    # What TPV has rendered without asking us is not ours to change.
    unasked = tuple(resource for resource in _TPV_UNIT if resource not in exchange.sites_own)
    hazards = _hazards(app, own, exchange.handed.get("memory"))
    decision = job.decide(own.id, stated, {own.id: hazards}, frozen=unasked)

    wanted = decision.resources.amounts() if decision.mode == "enforce" else stated
    if any(amount != wanted[resource] for resource, amount in exchange.handed.items()):
        # Only now that we know the destination do we know that those amounts were not safe there.
        destination = _map(app, job_wrapper, dispatcher, _Exchange(pinned=wanted))
        if destination.id != own.id:
            raise InputError("TPV chose two destinations for one job")
    if decision.mode == "left_alone":
        return destination
    note = first_note(decision) | {DISPATCHER_KEY: dispatcher}
    if decision.mode == "shadow":
        destination.params = {**destination.params, **note}
        return destination
    return _finish(app, destination, note)


def next_attempt(app: Any, job_wrapper: Any, note: Note) -> Any:
    """`note` already holds the new attempt."""
    request, home, _ = attempts_in(note)[-1]
    try:
        destination = _map(app, job_wrapper, note[DISPATCHER_KEY], _Exchange(pinned=request.amounts()))
        if destination.id == home or not _hazards(app, Environment.of(destination), request.memory_mb):
            return _finish(app, destination, note)
    except Exception as error:  # even "not ready" would stall the handler now
        warn(f"TPV cannot map a retry, so it runs on the static twin's settings: {error!r}")
    destination = copy_of(app, home + TWIN_SUFFIX)
    destination.id, destination.resubmit = home, []
    return _finish(app, destination, note, rendered=False)


def _map(app: Any, job_wrapper: Any, dispatcher: str, exchange: _Exchange) -> Any:
    if _exchange.get() is not None:
        raise InputError("its environment parameter leads back to our rule")
    token = _exchange.set(exchange)
    try:
        return copy.copy(job_wrapper.job_runner_mapper).cache_job_destination(copy_of(app, dispatcher))
    finally:
        _exchange.reset(token)


def _finish(app: Any, destination: Any, note: Note, *, rendered: bool = True) -> Any:
    wiring, attempts, own = wiring_of(app), attempts_in(note), Environment.of(destination)
    *earlier, latest = attempts
    request = latest.resources
    if rendered:  # with TPV's own rounding and clamps
        request = Resources.of(request.amounts() | wiring.stated(own) | {"walltime": request.walltime_seconds})
        note = with_attempts(note, [*earlier, latest._replace(resources=request.raised_to(latest.resources))])
    destination.params = slurm.with_request(destination.params, wiring.runner(own), request) | note
    if plan_in(note).may_retry(attempts):
        twin = copy_of(app, own.id + TWIN_SUFFIX)
        destination.id, destination.resubmit = twin.id, twin.resubmit
    return destination


def _hazards(app: Any, own: Environment, memory_mb: int | None) -> list[Hazard]:
    job_conf = wiring_of(app).job_conf
    hazards = job_conf.hazards(replace(own, env=[]))
    if memory_mb and any(parse_size(heap) > math.ceil(memory_mb / 1024) * 1024 for heap in _HEAP.findall(str(own.env))):
        hazards.append(Hazard(("memory",), "TPV fixes a Java heap above our request", "derive the heap from mem"))
    if not _retries_keep_computed_env():
        for name in (own.id, own.id + TWIN_SUFFIX):
            static = job_conf.environments.get(name)
            if lost := _names(own.env) - _names(static.env if static else []):
                problem = f"before Galaxy 26.1, a retry would lose TPV's env ({', '.join(sorted(lost))})"
                hazards.append(Hazard(RESOURCES, problem, f"repeat it in a static environment {name}"))
    return hazards


def _names(env: list[dict[str, Any]]) -> set[str]:
    return {str(entry.get("name") or entry.get("file") or "execute") for entry in env}


def _retries_keep_computed_env() -> bool:
    from galaxy.version import VERSION_MAJOR

    return tuple(map(int, VERSION_MAJOR.split("."))) >= (26, 1)
