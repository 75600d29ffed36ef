"""Everything that can be found wrong with a site's setup without running a job."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from galaxy_rf_destinations.config import Config, read_yaml
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import RESOURCES, Job, Resources, format_amount
from galaxy_rf_destinations.core.units import HOUR, parse_duration
from galaxy_rf_destinations.galaxy.job_conf import environment_entries, parse_job_conf, read_job_conf_file
from galaxy_rf_destinations.galaxy.site import Wiring
from galaxy_rf_destinations.galaxy.wiring import RULES_MODULE, TWIN_SUFFIX, Environment, JobConf
from galaxy_rf_destinations.history.database import read_galaxy_settings
from galaxy_rf_destinations.models import store
from galaxy_rf_destinations.models.prediction import Prediction
from galaxy_rf_destinations.models.publishing import trained_at
from galaxy_rf_destinations.policy.decision import Circumstances, decide
from galaxy_rf_destinations.policy.plan import Plan
from galaxy_rf_destinations.schedulers import slurm

STALE_AFTER = timedelta(days=14)
_MOST_TOOLS_NAMED = 10


class Finding(NamedTuple):
    severity: Literal["warning", "error"]
    problem: str
    fix: str


class Galaxy(NamedTuple):
    """Galaxy's own files, as far as they were given."""

    job_conf: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    config_dir: Path = Path()


def read_galaxy(job_conf: Path | None, galaxy_config: Path | None) -> Galaxy:
    if galaxy_config is None:
        return Galaxy(read_job_conf_file(job_conf) if job_conf else None)
    settings, config_dir = read_galaxy_settings(galaxy_config), galaxy_config.parent
    if job_conf is None:
        name = str(settings.get("job_config_file") or "job_conf.yml")
        # Galaxy looks beside galaxy.yml, and then in its root.
        beside = config_dir / name if (config_dir / name).exists() else config_dir.absolute().parent / name
        job_conf = galaxy_config if settings.get("job_config") else beside
    return Galaxy(read_job_conf_file(job_conf), settings, config_dir)


def check(config: Config, config_file: Path, galaxy: Galaxy) -> list[Finding]:
    findings: list[Finding] = []
    plans: list[Circumstances] = []
    if galaxy.job_conf:
        job_conf = parse_job_conf(galaxy.job_conf)
        findings += _rule_entries(job_conf, config_file)
        for name in _sized_environments(job_conf, config):
            findings += _environment(name, job_conf, config, galaxy, plans)
        findings += _metrics(galaxy, list(_sized_environments(job_conf, config)))
    findings += _models(config, plans or [Circumstances()])
    return list(dict.fromkeys(findings))


def _our_entries(job_conf: JobConf, function: str) -> list[Environment]:
    wanted = {"rules_module": RULES_MODULE, "function": function}.items()
    return [entry for entry in job_conf.environments.values() if wanted <= dict(entry.params).items()]


def _rule_entries(job_conf: JobConf, config_file: Path) -> Iterator[Finding]:
    entries = _our_entries(job_conf, "tailor")
    if not entries:
        yield Finding("error", "no environment in job_conf.yml calls our rule", "add what galaxy-rf init prints")
    named = [Path(str(entry.params.get("config_file"))) for entry in entries]
    if entries and config_file.resolve() not in [path.resolve() for path in named]:
        yield Finding("error", f"the rule reads {named[0]}, not this file", f"set config_file: {config_file.resolve()}")
    for entry in entries:
        if not entry.params.get("environment"):
            yield Finding("error", f"{entry.id} has no environment parameter", "name the environment that it sizes")
    for environment in job_conf.environments.values():
        if any("destination" in rule and "environment" not in rule for rule in environment.resubmit):
            problem = f"a resubmit rule of {environment.id} says destination, which Galaxy 26.1 ignores"
            yield Finding("error", problem, "write environment")


def _sized_environments(job_conf: JobConf, config: Config) -> Iterator[str]:
    names = [entry.environment for entry in config.routing]
    for entry in _our_entries(job_conf, "tailor"):
        home = entry.params.get("environment")
        tagged = [own.id for own in job_conf.environments.values() if home in own.tags]
        names += tagged if tagged and home not in job_conf.environments else [home] if home else []
    return iter(dict.fromkeys(names))


def _environment(
    name: str, job_conf: JobConf, config: Config, galaxy: Galaxy, plans: list[Circumstances]
) -> Iterator[Finding]:
    own = job_conf.environments.get(name)
    if own is None:
        yield Finding("error", f"job_conf.yml has no environment {name}", "add it, or correct the name")
        return
    if own.runner == "dynamic":
        yield from _behind_tpv(job_conf, galaxy)
        return
    wiring = Wiring(job_conf)
    try:
        runner, stated = wiring.runner(own), wiring.stated(own)
    except InputError as error:
        yield Finding(
            "error", f"the rule leaves {name} unchanged: {error}", "put it in front of a one-node Slurm environment"
        )
        return
    yield from _hazards(own, job_conf, galaxy)
    twin = job_conf.environments.get(name + TWIN_SUFFIX)
    if twin and (twin.params, twin.env) != (own.params, own.env):
        yield Finding(
            "error", f"{twin.id} differs from {name} in params or env", "make them the same, as by a YAML anchor"
        )
    if runner == "cli" and "job_mem" in own.params:
        yield Finding("warning", f"Galaxy ignores job_mem on {name}", "write job_--mem")

    plans.append(Circumstances(name, stated))
    plan = decide(Job(0, ""), config, Prediction(), plans[-1]).plan
    yield from _galaxys_walltime(galaxy, plan)
    if runner != "pulsar":
        limits = next((route.limits for route in plan.routes if route.environment == name), plan.limits)
        for request in dict.fromkeys([limits, plan.fallback] if limits.covers(plan.fallback) else [limits]):
            yield from _test_submission(own, runner, request)
        yield from _slurm_forgets(runner)


def _hazards(own: Environment, job_conf: JobConf, galaxy: Galaxy) -> Iterator[Finding]:
    # Gravity sets the handlers' environment from galaxy.yml, where our own may differ.
    variables = dict(os.environ)
    if re.search(r"'SQUEUE_STATES': 'all'", str(galaxy.settings and galaxy.settings.get("gravity"))):
        variables["SQUEUE_STATES"] = "all"
    for hazard in job_conf.hazards(own, variables):
        what = "nothing" if hazard.held == RESOURCES else f"no {hazard.held[0]}"
        expected = hazard.held != RESOURCES or job_conf.slurm_runner(own) == "pulsar"
        yield Finding(
            "warning" if expected else "error", f"{what} is lowered on {own.id}: {hazard.problem}", hazard.fix
        )


def _behind_tpv(job_conf: JobConf, galaxy: Galaxy) -> Iterator[Finding]:
    twins = [twin for name, twin in job_conf.environments.items() if name.endswith(TWIN_SUFFIX)]
    if not twins:
        fix = f"for each TPV destination NAME, add a static NAME{TWIN_SUFFIX}; see config/job_conf.tpv.sample.yml"
        yield Finding("error", "nothing is lowered behind TPV: no static environment holds the retry rules", fix)
    for twin in twins:
        own = Environment(twin.id.removesuffix(TWIN_SUFFIX), twin.runner, twin.params, tags=twin.tags)
        yield from _hazards(own, job_conf, galaxy)


def _galaxys_walltime(galaxy: Galaxy, plan: Plan) -> Iterator[Finding]:
    for limit in (galaxy.job_conf or {}).get("limits") or ():
        if limit["type"] == "walltime" and limit.get("value"):
            value = limit["value"]  # YAML reads an unquoted 24:00:00 as its seconds
            seconds = value if isinstance(value, int) else parse_duration(value)
            if seconds < plan.limits.walltime_seconds:
                ends = format_amount("walltime", seconds)
                problem = f"Galaxy's own limits: walltime ends jobs at {ends}, below our limit, and never retries them"
                yield Finding("warning", problem, "raise or remove it")


def _slurm(*command: str) -> "subprocess.CompletedProcess[str] | None":
    if not shutil.which(command[0]):
        return None
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", "no answer in 30 s")


def _test_submission(own: Environment, runner: slurm.Runner, request: Resources) -> Iterator[Finding]:
    arguments = slurm.sbatch_arguments(slurm.with_request(own.params, runner, request), runner)
    answer = _slurm("sbatch", "--test-only", *arguments, "--wrap=true")
    if answer is None:
        yield Finding("warning", "sbatch is not here, so no request was tested", "run this check on a submit host")
    elif answer.returncode:
        problem = f"Slurm rejects {' '.join(arguments)} on {own.id}: {' '.join(answer.stderr.split())}"
        yield Finding("error", problem, "lower the fallback or the limits; a rejected job is never retried")


def _slurm_forgets(runner: slurm.Runner) -> Iterator[Finding]:
    answer = _slurm("scontrol", "show", "config") if runner == "cli" else None
    age = re.search(r"MinJobAge\s*=\s*(\d+)", answer.stdout) if answer else None
    if age and 0 < int(age[1]) < HOUR:
        problem = (
            f"Slurm forgets a job after {age[1]} s; if Galaxy is down that long, the CLI runner marks a killed job ok"
        )
        yield Finding("warning", problem, "set MinJobAge in slurm.conf above Galaxy's longest downtime")


def _metrics(galaxy: Galaxy, names: list[str]) -> Iterator[Finding]:
    if galaxy.settings is None or galaxy.job_conf is None:
        return
    entries = environment_entries(galaxy.job_conf)
    for name in (name for name in names if name in entries):
        own = entries[name].get("metrics")
        off = isinstance(own, dict) and own.get("src") == "disabled"
        plugins = [] if off else _plugin_types(own) if isinstance(own, list) else _default_plugins(galaxy)
        if "cgroup" not in plugins:
            fix = "add {type: core} and {type: cgroup} to job_metrics in galaxy.yml"
            yield Finding("warning", f"cgroup metrics are off on {name}, so memory and cores cannot be learned", fix)


def _default_plugins(galaxy: Galaxy) -> list[str]:
    settings = galaxy.settings or {}
    path = galaxy.config_dir / str(settings.get("job_metrics_config_file") or "job_metrics_conf.xml")
    if settings.get("job_metrics") is not None or not path.is_file():
        return _plugin_types(settings.get("job_metrics"))
    if path.suffix != ".xml":
        return _plugin_types(read_yaml(path))
    try:
        return [element.tag for element in ElementTree.parse(path).getroot()]
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML: {error}") from None


def _plugin_types(plugins: Any) -> list[str]:
    return [plugin.get("type", "") for plugin in plugins or () if isinstance(plugin, dict)]


def _models(config: Config, places: list[Circumstances]) -> Iterator[Finding]:
    try:
        models = store.Models(config.data_dir)
        models.load_all()
    except InputError as error:
        problem, _, fix = str(error).rpartition("; ")
        yield Finding("error", problem, fix)
        return
    if (age := datetime.now(timezone.utc) - trained_at(models.version)) > STALE_AFTER:
        yield Finding("warning", f"the live models are {age.days} days old", "run import and train every night")

    cramped = []
    for tool, entry in store.read_manifest(config.data_dir, models.version)["tools"].items():
        limits = [decide(Job(0, tool), config, Prediction(), place).plan.limits.amounts() for place in places]
        for resource, use in entry["summary"]["high_use"].items():
            if resource != "cores" and use > max(amounts[resource] for amounts in limits):
                cramped.append(f"{tool} ({format_amount(resource, use)})")
    if cramped:
        more = f" and {len(cramped) - _MOST_TOOLS_NAMED} more" if len(cramped) > _MOST_TOOLS_NAMED else ""
        problem = f"1% of runs need more than the limits for {', '.join(cramped[:_MOST_TOOLS_NAMED])}{more}"
        yield Finding("warning", problem, "give those tools their own limits, or add a larger environment to routing")
