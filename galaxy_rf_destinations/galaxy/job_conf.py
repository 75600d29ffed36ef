"""job_conf.yml as Galaxy would read it, and the block that wires our rule into it."""

from pathlib import Path
from typing import Any

import yaml

from galaxy_rf_destinations.config import read_yaml
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.galaxy.wiring import CONDITIONS, RULES_MODULE, TWIN_SUFFIX, Environment, JobConf

_NOT_PARAMS = ("id", "tags", "runner", "shell", "env", "resubmit")
# Galaxy sets GALAXY_MEMORY_MB only after it has run `env`, by when Slurm has set its own variable.
JAVA_HEAP = 'export _JAVA_OPTIONS="-Xmx$(( ${GALAXY_MEMORY_MB:-$SLURM_MEM_PER_NODE} * 9 / 10 ))m"'


def read_job_conf_file(path: Path) -> dict[str, Any]:
    if path.suffix == ".xml":
        raise InputError(f"{path}: only the YAML form of the job configuration is supported")
    document = read_yaml(path)
    if isinstance(document, dict) and isinstance(document.get("galaxy"), dict):
        document = document["galaxy"].get("job_config")
    if not isinstance(document, dict) or not isinstance(document.get("execution"), dict):
        raise InputError(f"{path} has no execution: section, so it is not a job_conf.yml")
    return document


def environment_entries(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    entries = document["execution"].get("environments") or {}
    return {entry["id"]: entry for entry in entries} if isinstance(entries, list) else dict(entries)


def parse_job_conf(document: dict[str, Any]) -> JobConf:
    try:
        return JobConf(
            runners={name: runner.get("load", "") for name, runner in (document.get("runners") or {}).items()},
            environments={name: _environment(name, entry) for name, entry in environment_entries(document).items()},
            concurrency_limited=frozenset(
                limit.get("tag") or limit.get("id")
                for limit in document.get("limits") or ()
                if limit["type"].endswith("concurrent_jobs") and (limit.get("tag") or limit.get("id"))
            ),
        )
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"the job configuration is not laid out as Galaxy expects ({error!r})") from None


def _environment(name: str, entry: dict[str, Any]) -> Environment:
    params = entry.get("params") or {key: value for key, value in entry.items() if key not in _NOT_PARAMS}
    runner = "dynamic" if entry.get("runner") == "dynamic_tpv" else entry.get("runner", "")
    return Environment(name, runner, params, *(list(entry.get(key) or ()) for key in ("env", "tags", "resubmit")))


def twin_entry(own: dict[str, Any]) -> dict[str, Any]:
    resubmit = [{"condition": condition, "environment": f"rf_retry_{cause}"} for condition, cause in CONDITIONS.items()]
    return {key: value for key, value in own.items() if key != "id"} | {"resubmit": resubmit}


def added_environments(config_file: Path, own: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """What job_conf.yml needs for our rule to stand in front of each of these environments."""
    dynamic = {"runner": "dynamic", "type": "python", "rules_module": RULES_MODULE}
    added = {}
    for name, entry in own.items():
        added[f"rf_{name}"] = dynamic | {"function": "tailor", "config_file": str(config_file), "environment": name}
        if not str(entry.get("runner")).startswith("dynamic"):
            added[name + TWIN_SUFFIX] = twin_entry(entry)
    for cause in CONDITIONS.values():
        added[f"rf_retry_{cause}"] = dynamic | {"function": "retry", "cause": cause}
    return added


class _PlainDumper(yaml.SafeDumper):
    """Without anchors, whose names could collide with those in the file that this is pasted into."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_PlainDumper, sort_keys=False, width=1000)


def environments_to_size(document: dict[str, Any], names: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """Those named, or else all that submit to Slurm or call TPV."""
    job_conf, entries = parse_job_conf(document), environment_entries(document)
    names = names or tuple(
        name
        for name, own in job_conf.environments.items()
        if (job_conf.slurm_runner(own) and not name.endswith(TWIN_SUFFIX))
        or any("tpv_config" in key for key in own.params)
    )
    if not names:
        raise InputError("job_conf.yml has no environment that submits to Slurm; name one with --environment")
    if unknown := [name for name in names if name not in entries]:
        raise InputError(f"job_conf.yml has no environment {unknown[0]}; it has {', '.join(entries)}")
    return {name: entries[name] for name in names}
