"""First attempts and retries. Neither may raise: in Galaxy 26.1 an exception during a retry stalls the handler."""

from typing import Any, get_args

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Cause
from galaxy_rf_destinations.galaxy import behind_tpv
from galaxy_rf_destinations.galaxy.live_job import note_on
from galaxy_rf_destinations.galaxy.site import LiveJob, Wiring, copy_of, wiring_of
from galaxy_rf_destinations.galaxy.wiring import RULES_MODULE, TWIN_SUFFIX, Hazard
from galaxy_rf_destinations.models.live import live_site, warn
from galaxy_rf_destinations.policy.note import Note, attempts_in, first_note, plan_in, with_attempts
from galaxy_rf_destinations.schedulers import slurm

# Another rule's own verdicts on a job. Galaxy hears them when it follows our answer to that rule.
_VERDICTS = ("JobNotReadyException", "JobMappingException")


def first_attempt(app: Any, job: Any, tool: Any, job_wrapper: Any, referrer: Any) -> Any:
    home = referrer.params.get("environment")
    try:
        if len(attempts_in(note := note_on(job))) > 1:
            # Galaxy maps a job afresh if it is restarted in the middle of dispatching a retry.
            return _resumed(app, job_wrapper, note)
        return _tailored(app, job, tool, job_wrapper, home, str(referrer.params.get("config_file")))
    except Exception as error:
        if type(error).__name__ not in _VERDICTS:
            warn(f"Leaving jobs of {referrer.id} unchanged: {error}", exc_info=not isinstance(error, InputError))
        return _unchanged(app, home, may_chain=True)


def next_attempt(app: Any, job: Any, job_wrapper: Any, referrer: Any) -> Any:
    """Depends on the job's note and the cause alone, so it is idempotent and needs no configuration or model."""
    home = None
    try:
        note = note_on(job)
        home = note["rf_environment"]
        cause = referrer.params.get("cause")
        attempts = attempts_in(note)
        attempts.append(plan_in(note).escalate(attempts, cause if cause in get_args(Cause) else "unknown"))
        return _resumed(app, job_wrapper, with_attempts(note, attempts))
    except Exception as error:
        warn(f"Cannot work out a retry, so the job gets its own environment unchanged: {error!r}", exc_info=True)
        return _unchanged(app, home, may_chain=False)


def _tailored(app: Any, job: Any, tool: Any, job_wrapper: Any, home: Any, config_file: str) -> Any:
    wiring, site = wiring_of(app), live_site(config_file)
    if not isinstance(home, str) or not app.job_config.get_destinations(home):
        raise InputError(f"its environment parameter, {home}, names no environment of job_conf.yml")
    # A tag stands for any one of its environments.
    own = (
        wiring.job_conf.environments.get(home) or wiring.job_conf.environments[app.job_config.get_destination(home).id]
    )
    if own.params.get("rules_module") == RULES_MODULE:
        raise InputError(f"its environment parameter, {home}, leads back to our rule")
    live_job = LiveJob(site, job, tool)
    if own.runner == "dynamic":
        return behind_tpv.first_attempt(app, job_wrapper, live_job, own.id)

    stated, own_hazards = wiring.static(own.id)
    hazards = _usable(wiring, [entry.environment for entry in site.config.routing]) | {own.id: own_hazards}
    decision = live_job.decide(own.id, stated, hazards)
    if decision.mode == "enforce":
        return _static(app, first_note(decision))
    destination = copy_of(app, own.id)
    if decision.mode == "shadow":
        destination.params.update(first_note(decision))
    return destination


def _usable(wiring: Wiring, environments: list[str]) -> dict[str, list[Hazard]]:
    usable = {}
    for environment in environments:
        try:
            usable[environment] = wiring.static(environment)[1]
        except InputError as error:
            warn(f"Not routing jobs to {environment}: {error}")
    return usable


def _resumed(app: Any, job_wrapper: Any, note: Note) -> Any:
    return behind_tpv.next_attempt(app, job_wrapper, note) if behind_tpv.DISPATCHER_KEY in note else _static(app, note)


def _static(app: Any, note: Note) -> Any:
    """The destination of the note's latest attempt."""
    wiring, attempts = wiring_of(app), attempts_in(note)
    request, environment_id, _ = attempts[-1]
    # Only the twin has our retry rules, and Galaxy restores them by its id after a restart.
    environment_id += TWIN_SUFFIX if plan_in(note).may_retry(attempts) else ""
    runner = wiring.runner(wiring.job_conf.environments[environment_id])
    destination = copy_of(app, environment_id)
    destination.params = slurm.with_request(destination.params, runner, request) | note
    return destination


def _unchanged(app: Any, home: Any, *, may_chain: bool) -> Any:
    """The job's own environment or, if job_conf.yml names none, the likeliest one that cannot lead back to us."""
    job_config = app.job_config
    twinned = [name for name in job_config.destinations if name + TWIN_SUFFIX in job_config.destinations]
    for name in (home, job_config.default_destination_id, *twinned, *job_config.destinations):
        found = job_config.get_destinations(name) if isinstance(name, str) else []
        if found and not name.endswith(TWIN_SUFFIX):
            chains = found[0].runner == "dynamic"
            if not chains or (may_chain and name == home and found[0].params.get("rules_module") != RULES_MODULE):
                return job_config.get_destination(name)
    # Under TPV the twins can be the only static environments. Without its retry rules, one cannot loop.
    twin = job_config.get_destination(next(name for name in job_config.destinations if name.endswith(TWIN_SUFFIX)))
    twin.id, twin.resubmit = twin.id.removesuffix(TWIN_SUFFIX), []
    return twin
