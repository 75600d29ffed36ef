"""A decision for a live job, within what the running Galaxy can safely retry."""

import copy
import logging
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import RESOURCES, Amounts, Job, Resource, tool_family
from galaxy_rf_destinations.galaxy.live_job import declared_minimums, read_live_job, runs_once
from galaxy_rf_destinations.galaxy.wiring import Environment, Hazard, JobConf
from galaxy_rf_destinations.models.live import LiveSite, warn
from galaxy_rf_destinations.models.prediction import Prediction
from galaxy_rf_destinations.policy.decision import Circumstances, Decision, decide
from galaxy_rf_destinations.schedulers import slurm


class Wiring:
    """Galaxy reads job_conf.yml once, so what follows from it is worked out once."""

    def __init__(self, job_conf: JobConf) -> None:
        self.job_conf = job_conf
        self._static: dict[str, tuple[Amounts, list[Hazard]]] = {}

    def runner(self, environment: Environment) -> slurm.Runner:
        runner = self.job_conf.slurm_runner(environment)
        if runner is None:
            raise InputError(f"{environment.id} does not submit to Slurm")
        return runner

    def stated(self, environment: Environment) -> Amounts:
        """Raises InputError for an environment that we cannot size."""
        return slurm.stated_resources(environment.params, self.runner(environment))

    def static(self, environment_id: str) -> tuple[Amounts, list[Hazard]]:
        """What an environment of job_conf.yml states, and why lowering it might lose a job."""
        if environment_id not in self._static:
            environment = self.job_conf.environments.get(environment_id)
            if environment is None:
                raise InputError("job_conf.yml has no such environment")
            self._static[environment_id] = self.stated(environment), self.job_conf.hazards(environment)
        return self._static[environment_id]


_wirings: "WeakKeyDictionary[Any, Wiring]" = WeakKeyDictionary()


def wiring_of(app: Any) -> Wiring:
    job_config = app.job_config
    return _wirings.get(job_config) or _wirings.setdefault(job_config, Wiring(JobConf.of(job_config)))


def copy_of(app: Any, environment_id: str) -> Any:
    """What Galaxy's get_destination gives, at a fraction of the cost of its deepcopy."""
    original = app.job_config.get_destinations(environment_id)[0]
    destination = copy.copy(original)
    for name in ("params", "env", "tags", "resubmit"):
        setattr(destination, name, _copy_plain(getattr(original, name)))
    return destination


def _copy_plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy_plain(item) for key, item in value.items()}
    return [_copy_plain(item) for item in value] if isinstance(value, list) else value


class LiveJob:
    """A job in the handler, with what the models expect of it."""

    def __init__(self, site: LiveSite, job: Any, tool: Any) -> None:
        self._config, self._minimums, self._runs_once = site.config, declared_minimums(tool), runs_once(tool)
        try:
            self._job = read_live_job(job)
            self._prediction = site.predict([self._job])[0]
        except Exception as error:
            warn(f"Cannot size a job of {job.tool_id}: {error}", exc_info=not isinstance(error, InputError))
            self._job = Job(job.id, job.tool_id, user_defined=job.dynamic_tool_id is not None)
            self._prediction = Prediction(problem="the job or its model cannot be read")
        if self._prediction.problem:
            name = "a user-defined tool" if self._job.user_defined else tool_family(job.tool_id)
            warn(f"No estimate for a job of {name}: {self._prediction.problem}", level=logging.INFO)

    def decide(
        self, home: str, stated: Amounts, hazards: Mapping[str, list[Hazard]] | None, frozen: tuple[Resource, ...] = ()
    ) -> Decision:
        """`hazards` has an entry for each environment that the job may be sent to."""
        held = None if hazards is None else {environment: _held(found) for environment, found in hazards.items()}
        circumstances = Circumstances(home, stated, self._minimums, held, self._runs_once, frozen)
        decision = decide(self._job, self._config, self._prediction, circumstances)
        for environment, found in hazards.items() if hazards and decision.mode == "enforce" else ():
            for hazard in found:
                what = "anything" if hazard.held == RESOURCES else " or ".join(hazard.held)
                warn(f"Not lowering {what} on {environment}: {hazard.problem}. Fix: {hazard.fix}")
        return decision


def _held(hazards: list[Hazard]) -> tuple[Resource, ...]:
    return tuple(name for name in RESOURCES if any(name in hazard.held for hazard in hazards)) if hazards else ()
