"""The Slurm request in a destination's params, read and rewritten for each way that Galaxy submits one."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.plan import Environment
from galaxy_rf_destinations.core.resources import Amounts, Resource
from galaxy_rf_destinations.core.units import DAY, HOUR, MINUTE, UNLIMITED, parse_size

Dialect = Literal["drmaa", "cli", "pulsar"]

# In the order of precedence that Galaxy's runners give them.
_SPECIFICATION_KEYS: dict[Dialect, tuple[str, ...]] = {
    "drmaa": ("nativeSpecification", "native_specification"),
    "pulsar": ("submit_native_specification",),
}
_CLI_FLAGS = {"job_time": "-t", "job_ncpus": "-c", "job_partition": "-p"}
_CLI_KEYS = {"time": "job_time", "cpus-per-task": "job_ncpus"}
_SHORT = {"-t": "time", "-c": "cpus-per-task", "-n": "ntasks", "-N": "nodes"}
_TASK_OPTIONS = ("ntasks", "ntasks-per-node")
_CPU_OPTIONS = ("cpus-per-task", *_TASK_OPTIONS, "mincpus")
# These tie time, memory or cores to something that we do not size.
_UNSIZABLE = ("mem-per-gpu", "cpus-per-gpu", "ntasks-per-gpu", "time-min")
_READ = ("time", "mem", "mem-per-cpu", "nodes", *_CPU_OPTIONS, *_UNSIZABLE)
_OPTION = re.compile(rf"(?<!\S)(?:--({'|'.join(_READ)})(?:=|\s+|$)|({'|'.join(_SHORT)})\s*)(\S*)")
_EXCLUSIVE = re.compile(r"(?<!\S)--exclusive(?!\S)")
_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})")


class _Line(NamedTuple):
    """One param's part of the request. The CLI runner makes a flag of its key."""

    key: str
    flag: str
    value: str

    @property
    def text(self) -> str:
        return self.flag + self.value


def dialect_of(params: Mapping[str, Any]) -> Dialect:
    """The runner that these params were written for, where only the params are at hand."""
    if "job_plugin" in params:
        return "cli"
    return "pulsar" if "submit_native_specification" in params else "drmaa"


def has_slurm_options(params: Mapping[str, Any], dialect: Dialect) -> bool:
    """For a runner that may serve any scheduler. The others have no long options."""
    return any(word.startswith("--") for word in sbatch_arguments(params, dialect))


def read_request(params: Mapping[str, Any], dialect: Dialect) -> Environment:
    """What the params ask for, without an id. Raises InputError for a request that we cannot resize."""
    if dialect == "cli" and params.get("job_plugin") != "Slurm":
        raise InputError("it does not submit to Slurm")
    return _read(_lines(params, dialect), dialect)


def with_amounts(params: Mapping[str, Any], dialect: Dialect, amounts: Amounts) -> dict[str, Any]:
    """A copy that asks for these amounts. Only values that differ are touched, each in the site's own option."""
    lines = _lines(params, dialect)
    old, new = _options(lines), _new_options(lines, dialect, amounts)
    written = dict(params)
    for line in lines:
        if (value := _rewritten(line, new)) != line.value:
            written[line.key] = value
    for name in (name for name in new if name not in old):
        if dialect == "cli":
            written[_CLI_KEYS.get(name, f"job_--{name}")] = new[name]
        else:
            key = lines[0].key
            written[key] = f"{written.get(key) or ''}".rstrip() + f" --{name}={new[name]}"
            written[key] = written[key].lstrip()
    return written


def request_params(params: Mapping[str, Any], dialect: Dialect) -> dict[str, Any]:
    """The params that hold the request: the only ones that `with_amounts` changes or adds."""
    return {line.key: params[line.key] for line in _lines(params, dialect) if line.key in params}


def sbatch_arguments(params: Mapping[str, Any], dialect: Dialect) -> list[str]:
    return [word for line in _lines(params, dialect) for word in line.text.split()]


def format_time(seconds: int) -> str:
    """H:MM:00, rounded up: slurm-drmaa refuses days, and drops seconds. Slurm reads zero as no limit."""
    hours, minutes = divmod(math.ceil(seconds % UNLIMITED / MINUTE), 60)
    return f"{hours}:{minutes:02}:00"


def parse_time(value: str, dialect: Dialect = "cli") -> int:
    if value.lower() in ("unlimited", "infinite", "-1"):
        return UNLIMITED
    time = _TIME.fullmatch(value)
    if not time:
        raise InputError(f"--time={value} is not a Slurm time")
    fields = [int(field) for field in time[2].split(":")]
    # Two fields are hours:minutes to slurm-drmaa, but minutes:seconds to sbatch.
    starts_with_hours = time[1] is not None or len(fields) == 3 or (len(fields) == 2 and dialect != "cli")
    units = (HOUR, MINUTE, 1) if starts_with_hours else (MINUTE, 1)
    seconds = int(time[1] or 0) * DAY + sum(field * unit for field, unit in zip(fields, units, strict=False))
    return min(math.ceil(seconds / MINUTE) * MINUTE, UNLIMITED) or UNLIMITED


def _lines(params: Mapping[str, Any], dialect: Dialect) -> tuple[_Line, ...]:
    if dialect == "cli":
        return tuple(
            _Line(key, f"{_CLI_FLAGS.get(key, key[4:])} ", str(value))
            for key, value in params.items()
            if key in _CLI_FLAGS or key.startswith("job_-")
        )
    for key in _SPECIFICATION_KEYS[dialect]:
        if params.get(key) is not None:
            break
    return (_Line(key, "", str(params.get(key) or "")),)


@lru_cache(maxsize=1024)
def _options(lines: tuple[_Line, ...]) -> Mapping[str, list[str]]:
    options: dict[str, list[str]] = {}
    for line in lines:
        for found in _OPTION.finditer(line.text):
            if found.start(3) < len(line.flag):
                raise InputError(f"{line.key} has its value in its key; write it after the colon")
            options.setdefault(found[1] or _SHORT[found[2]], []).append(found[3])
    return options


@lru_cache(maxsize=1024)
def _read(lines: tuple[_Line, ...], dialect: Dialect) -> Environment:
    options = _options(lines)
    for name in _UNSIZABLE:
        if name in options:
            raise InputError(f"--{name} cannot be combined with a tailored request")
    stated: Amounts = {}
    kept: dict[Resource, str] = {}
    if "time" in options:
        stated["walltime"] = parse_time(options["time"][-1], dialect)
    if cores := _cores(options):
        stated["cores"] = cores
    if any(_EXCLUSIVE.search(line.text) for line in lines):
        kept["cores"] = "it asks for a whole node"

    per_core = 0
    if "mem" in options:
        stated["memory"] = _memory(options["mem"], dialect)
        if "mem-per-cpu" in options:
            kept["memory"] = kept["cores"] = "it states both --mem and --mem-per-cpu"
    elif "mem-per-cpu" in options:
        per_core = _memory(options["mem-per-cpu"], dialect)
        stated["memory"] = min(per_core * (cores or 1), UNLIMITED)
        if per_core == UNLIMITED or "cores" in kept:
            per_core, kept["memory"], kept["cores"] = 0, "it asks for a whole node", "it asks for a whole node"
        elif not cores:
            kept["cores"] = "its memory comes by the core, and it states no cores"
    return Environment("", stated, kept, per_core)


def _cores(options: Mapping[str, list[str]]) -> int | None:
    counts = {name: _count(name, options[name][-1]) for name in _CPU_OPTIONS if name in options}
    tasks, per_task = counts.get("ntasks", counts.get("ntasks-per-node", 1)), counts.get("cpus-per-task", 1)
    spread_out = options.get("nodes", ["1"])[-1] not in ("1", "1-1") or tasks > counts.get("ntasks-per-node", tasks)
    if spread_out or min(tasks, per_task) > 1:
        raise InputError("it asks for several nodes, or for several tasks of several cores")
    return max(tasks * per_task, counts.get("mincpus", 1)) if counts else None


def _new_options(lines: tuple[_Line, ...], dialect: Dialect, amounts: Amounts) -> dict[str, str]:
    old, request = _options(lines), _read(lines, dialect)
    changed = {name for name, amount in amounts.items() if amount != request.stated.get(name)}
    amounts = request.stated | amounts
    new = {}
    if "walltime" in changed:
        new["time"] = format_time(amounts["walltime"])
    if request.memory_per_core:
        per_core = math.ceil(amounts["memory"] / amounts.get("cores", 1))
        if per_core != request.memory_per_core:
            new["mem-per-cpu"] = str(per_core)
    elif "memory" in changed:
        new["mem"] = str(amounts["memory"] % UNLIMITED)
    if "cores" in changed:
        new |= _core_options(old, amounts["cores"], more=amounts["cores"] > request.stated.get("cores", 1))
    return new


def _core_options(old: Mapping[str, list[str]], cores: int, more: bool) -> dict[str, str]:
    """A site that counts cores as tasks keeps doing so, as its MPI tools read that count."""
    as_tasks = [name for name in _TASK_OPTIONS if name in old]
    several = {name for name in _CPU_OPTIONS if name in old and old[name][-1] != "1"}
    names = [name for name in _CPU_OPTIONS if name in several]
    if not names:
        names = as_tasks if as_tasks and "cpus-per-task" not in old else ["cpus-per-task"]
    new = dict.fromkeys(names, str(cores))
    if more and "ntasks" in new and "nodes" not in old and "ntasks-per-node" not in old:
        new["nodes"] = "1"  # or Slurm could spread the added tasks
    return new


def _rewritten(line: _Line, new: Mapping[str, str]) -> str:
    def replace(found: re.Match[str]) -> str:
        value = new.get(found[1] or _SHORT[found[2]], found[3])
        return found[0].removesuffix(found[3]) + value

    return _OPTION.sub(replace, line.text).removeprefix(line.flag)


def _count(name: str, value: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,5}", value):
        raise InputError(f"--{name}={value} is not a count")
    return int(value)


def _memory(values: list[str], dialect: Dialect) -> int:
    """Of a repeated option, sbatch takes the last and slurm-drmaa the largest."""
    return _mib(values[-1]) if dialect == "cli" else max(map(_mib, values))


def _mib(value: str) -> int:
    # To Slurm, zero is all of the node's memory.
    if re.fullmatch(r"0+[kmgtKMGT]?", value):
        return UNLIMITED
    try:
        return parse_size(value + "M" if value.isdigit() else value)
    except InputError:
        raise InputError(f"{value} is not a Slurm memory size") from None
