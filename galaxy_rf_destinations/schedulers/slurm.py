"""Read and rewrite the Slurm options in a destination's params, for each way that Galaxy submits them."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Amounts, Resources
from galaxy_rf_destinations.core.units import DAY, HOUR, MINUTE, UNLIMITED, parse_size

Runner = Literal["drmaa", "cli", "pulsar"]

# In the order of precedence that Galaxy's runners give them.
SPECIFICATION_KEYS: dict[Runner, tuple[str, ...]] = {
    "drmaa": ("nativeSpecification", "native_specification"),
    "pulsar": ("submit_native_specification",),
}
_SHORT = {"-t": "time", "-c": "cpus-per-task", "-n": "ntasks", "-N": "nodes"}
_CLI_NAMES = {"time": "-t", "ncpus": "-c", "partition": "-p"}
_CPU_OPTIONS = ("cpus-per-task", "ntasks", "ntasks-per-node", "mincpus")
# These tie time, memory or cores to something that we do not size.
_UNSIZABLE = ("mem-per-gpu", "cpus-per-gpu", "ntasks-per-gpu", "time-min")
_OURS = ("time", "mem", "mem-per-cpu", "nodes", *_CPU_OPTIONS, *_UNSIZABLE)
_OPTION = re.compile(rf"(?<!\S)(?:(--(?:{'|'.join(_OURS)}))(?:=|\s+|$)|({'|'.join(_SHORT)})\s*)(\S*)")
_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})")


def runner_of(params: Mapping[str, Any]) -> Runner:
    """The runner that these params were written for, where only the params are at hand."""
    if "job_plugin" in params:
        return "cli"
    return "pulsar" if "submit_native_specification" in params else "drmaa"


def stated_resources(params: Mapping[str, Any], runner: Runner) -> Amounts:
    """What the params ask for. Raises InputError for a request that we cannot resize."""
    options = _options(params, runner)
    for name in _UNSIZABLE:
        if name in options:
            raise InputError(f"--{name} cannot be combined with a tailored request")
    counts = {name: _count(name, options[name]) for name in _CPU_OPTIONS if name in options}
    tasks, per_task = counts.get("ntasks", counts.get("ntasks-per-node", 1)), counts.get("cpus-per-task", 1)
    spread_out = options.get("nodes", "1") not in ("1", "1-1") or tasks > counts.get("ntasks-per-node", tasks)
    if spread_out or min(tasks, per_task) > 1:
        raise InputError("it asks for several nodes, or for several tasks of several cores")

    stated: Amounts = {}
    if counts:
        stated["cores"] = max(tasks * per_task, counts.get("mincpus", 1))
    if "time" in options:
        stated["walltime"] = _seconds(options["time"], runner)
    if "mem" in options:
        stated["memory"] = _mib(options["mem"])
    elif "mem-per-cpu" in options:
        stated["memory"] = min(_mib(options["mem-per-cpu"]) * stated.get("cores", 1), UNLIMITED)
    return stated


def with_request(params: Mapping[str, Any], runner: Runner, request: Resources) -> dict[str, Any]:
    """A copy of the params that asks for `request`, with each option once, as slurm-drmaa and sbatch both read it."""
    old = _options(params, runner)
    new = {"time": format_time(request.walltime_seconds), "mem": str(request.memory_mb % UNLIMITED), "nodes": "1"}
    # A site that counts cores as tasks keeps doing so, as its MPI tools read that count.
    as_tasks = [name for name in ("ntasks", "ntasks-per-node") if name in old]
    if not as_tasks or old.get("cpus-per-task", "1") != "1":
        new |= dict.fromkeys(as_tasks, "1") | {"cpus-per-task": str(request.cores)}
    else:
        new |= dict.fromkeys(as_tasks, str(request.cores))

    if runner == "cli":
        spelling = {name: key for key in params if (name := _cli_option(key))}
        spelling = {"time": "job_time", "cpus-per-task": "job_ncpus"} | spelling
        kept = {key: value for key, value in params.items() if not _cli_option(key)}
        return kept | {spelling.get(name, f"job_--{name}"): value for name, value in new.items()}
    key = specification_key(params, runner)
    others = _OPTION.sub("", str(params.get(key) or "")).split()
    kept = {name: value for name, value in params.items() if name not in SPECIFICATION_KEYS[runner]}
    return kept | {key: " ".join(others + [f"--{name}={value}" for name, value in new.items()])}


def sbatch_arguments(params: Mapping[str, Any], runner: Runner) -> list[str]:
    """The params as arguments to sbatch."""
    if runner != "cli":
        return str(params.get(specification_key(params, runner)) or "").split()
    flags = ((_cli_flag(key), str(value)) for key, value in params.items())
    return [word for flag, value in flags if flag for word in (flag, value) if word]


def format_time(seconds: int) -> str:
    """H:MM:00, rounded up: slurm-drmaa refuses days, and drops seconds. Slurm reads zero as no limit."""
    hours, minutes = divmod(math.ceil(seconds % UNLIMITED / MINUTE), 60)
    return f"{hours}:{minutes:02}:00"


def specification_key(params: Mapping[str, Any], runner: Runner) -> str:
    keys = SPECIFICATION_KEYS[runner]
    return next((key for key in keys if params.get(key) is not None), keys[-1])


def _options(params: Mapping[str, Any], runner: Runner) -> Mapping[str, str]:
    if runner == "cli":
        return {name: str(value).strip() for key, value in params.items() if (name := _cli_option(key))}
    return _specification_options(str(params.get(specification_key(params, runner)) or ""))


@lru_cache(maxsize=1024)
def _specification_options(specification: str) -> Mapping[str, str]:
    return {long[2:] or _SHORT[short]: value for long, short, value in _OPTION.findall(specification)}


def _cli_flag(key: str) -> str | None:
    name = key[4:] if key.startswith("job_") else ""
    return name if name.startswith("-") else _CLI_NAMES.get(name)


@lru_cache(maxsize=1024)
def _cli_option(key: str) -> str | None:
    flag = _cli_flag(key) or ""
    name = _SHORT.get(flag, flag[2:])
    return name if name in _OURS else None


def _count(name: str, value: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,5}", value):
        raise InputError(f"--{name}={value} is not a count")
    return int(value)


def _mib(value: str) -> int:
    # To Slurm, zero is all of the node's memory.
    if re.fullmatch(r"0+[kmgtKMGT]?", value):
        return UNLIMITED
    try:
        return parse_size(value + "M" if value.isdigit() else value)
    except InputError:
        raise InputError(f"{value} is not a Slurm memory size") from None


def _seconds(value: str, runner: Runner) -> int:
    if value.lower() in ("unlimited", "infinite", "-1"):
        return UNLIMITED
    time = _TIME.fullmatch(value)
    if not time:
        raise InputError(f"--time={value} is not a Slurm time")
    fields = [int(field) for field in time[2].split(":")]
    # Two fields are hours:minutes to slurm-drmaa, but minutes:seconds to sbatch.
    starts_with_hours = time[1] is not None or len(fields) == 3 or (len(fields) == 2 and runner != "cli")
    units = (HOUR, MINUTE, 1) if starts_with_hours else (MINUTE, 1)
    seconds = int(time[1] or 0) * DAY + sum(field * unit for field, unit in zip(fields, units, strict=False))
    return min(math.ceil(seconds / MINUTE) * MINUTE, UNLIMITED) or UNLIMITED
