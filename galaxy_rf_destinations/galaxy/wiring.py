"""What job_conf.yml says about retries. The rule and `galaxy-rf check` judge it with the same code."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from galaxy_rf_destinations.core.jobs import RESOURCES, Cause, Resource
from galaxy_rf_destinations.schedulers.slurm import Runner

RULES_MODULE = "galaxy_rf_destinations.rules"
TWIN_SUFFIX = "_rf"
# Unbounded on purpose: a node failure raises `attempt` without calling us, so a bound could strand a lowered job.
CONDITIONS: dict[str, Cause] = {
    "walltime_reached": "walltime",
    "memory_limit_reached": "memory",
    "any_failure": "unknown",
}

_FIXED_HEAP = re.compile(r"-Xm[xs]\d")
_RUNNER_CLASSES: dict[str, Runner] = {"slurm": "drmaa", "cli": "cli", "pulsar": "pulsar"}


@dataclass(frozen=True)
class Environment:
    """The attributes of Galaxy's JobDestination that we read."""

    id: str
    runner: str
    params: Mapping[str, Any]
    env: list[dict[str, Any]] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    resubmit: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, destination: Any) -> "Environment":
        lists = (list(getattr(destination, name) or ()) for name in ("env", "tags", "resubmit"))
        return cls(destination.id, destination.runner, destination.params or {}, *lists)


class Hazard(NamedTuple):
    held: tuple[Resource, ...]  # what it is unsafe to lower
    problem: str
    fix: str


@dataclass(frozen=True)
class JobConf:
    runners: Mapping[str, str]  # id -> the class that it loads
    environments: Mapping[str, Environment]
    concurrency_limited: frozenset[str]  # ids and tags

    @classmethod
    def of(cls, job_config: Any) -> "JobConf":
        limits = job_config.limits
        return cls(
            runners={plugin["id"]: plugin["load"] for plugin in job_config.runner_plugins},
            environments={
                destination.id: Environment.of(destination)
                for destinations in job_config.destinations.values()
                for destination in destinations
            },
            concurrency_limited=frozenset(
                (*limits.destination_user_concurrent_jobs, *limits.destination_total_concurrent_jobs)
            ),
        )

    def slurm_runner(self, environment: Environment) -> Runner | None:
        """How the environment submits to Slurm, if it does."""
        module = self.runners.get(environment.runner, "").partition(":")[0].rpartition(".")[2]
        runner = _RUNNER_CLASSES.get(module)
        if runner == "cli" and environment.params.get("job_plugin") != "Slurm":
            return None
        if runner == "pulsar" and not re.search(
            r"(^|\s)--", str(environment.params.get("submit_native_specification"))
        ):
            return None  # its manager holds the options, or is not Slurm
        return runner

    def hazards(self, own: Environment, process_environment: Mapping[str, str] = os.environ) -> list[Hazard]:
        """Why a job lowered from this environment might be lost."""
        twin = self.environments.get(own.id + TWIN_SUFFIX)
        problems = [*self._runner_problems(own, process_environment), *self._twin_problems(own, twin)]
        hazards = [Hazard(RESOURCES, problem, fix) for problem, fix in problems]
        if _FIXED_HEAP.search(str([own.env, twin and twin.env])):
            fix = "derive the heap from the job's memory at run time, as galaxy-rf init shows"
            hazards.append(Hazard(("memory",), "its env fixes the Java heap, which could then exceed the memory", fix))
        return hazards

    def _runner_problems(self, own: Environment, process_environment: Mapping[str, str]) -> Iterable[tuple[str, str]]:
        runner = self.slurm_runner(own)
        if runner == "pulsar":
            yield "Pulsar does not resubmit failed tools", "none; requests there can only be raised"
        elif runner == "cli" and own.params.get("shell_plugin", "LocalShell") != "LocalShell":
            yield "the CLI runner marks killed jobs ok, and its shell is remote", "use LocalShell, or the slurm runner"
        elif runner == "cli" and process_environment.get("SQUEUE_STATES", "").lower() != "all":
            yield "the CLI runner marks killed jobs ok", "set SQUEUE_STATES=all in the environment of Galaxy's handlers"

    def _twin_problems(self, own: Environment, twin: Environment | None) -> Iterable[tuple[str, str]]:
        name = own.id + TWIN_SUFFIX
        if twin is None:
            yield f"there is no static environment {name} to hold the retry rules", "add what galaxy-rf init prints"
            return
        if twin.runner != own.runner:
            yield f"{name} has another runner", f"give it runner: {own.runner}"
        if own.id in self.concurrency_limited:
            yield f"jobs on {name} would escape its concurrency limit", "tag both environments, and limit the tag"
        for tag in sorted(self.concurrency_limited.intersection(own.tags).difference(twin.tags)):
            yield f"jobs on {name} would escape the concurrency limit on {tag}", f"give {name} the tag {tag}"
        conditions = [str(rule.get("condition") or "any_failure").strip() for rule in twin.resubmit]
        if sorted(conditions) != sorted(CONDITIONS) or conditions[-1] != "any_failure":
            yield (
                f"the resubmit conditions of {name} are {conditions}",
                f"make them {list(CONDITIONS)}, with no bound on attempt",
            )
            return
        for condition, rule in zip(conditions, twin.resubmit, strict=True):
            cause = CONDITIONS[condition]
            if "environment" not in rule:
                yield f"the {condition} rule of {name} has no environment", "write environment, not destination"
            elif not _is_retry_target(self.environments.get(rule["environment"]), cause):
                yield (
                    f"the {condition} rule of {name} leads to {rule['environment']}, which does not call our retry",
                    f"make that a dynamic environment with rules_module: {RULES_MODULE}, function: retry, "
                    f"cause: {cause}",
                )


def _is_retry_target(target: Environment | None, cause: Cause) -> bool:
    wanted = {"rules_module": RULES_MODULE, "function": "retry", "cause": cause}
    return target is not None and target.runner == "dynamic" and wanted.items() <= dict(target.params).items()
