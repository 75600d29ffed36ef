"""The job record that every source is read into, and its way to a `Job` or a `Run`."""

import math
import re
from collections.abc import Mapping
from datetime import datetime, timezone
from decimal import Decimal
from typing import Any

import orjson

from galaxy_rf_destinations.core.attempts import Kill
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Input, Job, Run, distinct_inputs
from galaxy_rf_destinations.core.record import ours_in
from galaxy_rf_destinations.core.resources import Amounts
from galaxy_rf_destinations.history.dates import parse_date
from galaxy_rf_destinations.schedulers import slurm

Record = Mapping[str, Any]

_CGROUP_METRICS = frozenset(
    {
        *("memory.max_usage_in_bytes", "memory.memsw.max_usage_in_bytes", "memory.limit_in_bytes", "cpuacct.usage"),
        *("memory.oom_control.under_oom", "memory.oom_control.oom_kill"),
        *("memory.peak", "memory.max", "memory.events.oom_kill", "cpu.stat.usage_usec"),
    }
)
METRICS = _CGROUP_METRICS | {"runtime_seconds", "start_epoch", "end_epoch", "galaxy_slots", "galaxy_memory_mb"}
_TRUE = ("true", "yes", "on", "y", "t", "1")  # as Galaxy reads a switch
_WHOLE = re.compile(r"(\d{1,18})(?:\.0+)?")
# Phrases from Galaxy's runners and its checks of a tool's output, and from the Java runtime.
_KILLS: dict[str, Kill] = {
    "maximum allowed job run time": "walltime",
    "more memory than it was allocated": "memory",
    "insufficient memory": "memory",
    "out of memory": "memory",
    "outofmemoryerror": "memory",
}


def read_job(record: Record) -> Job:
    """Reads only what is known before dispatch, so an outcome cannot reach a decision."""
    job_id, tool_id = _identifier(record.get("id")), record.get("tool_id")
    if not isinstance(tool_id, str) or not tool_id.strip():
        raise InputError("tool_id is missing, or is not text")
    if isinstance(job_id, bool) or not isinstance(job_id, int | str) or job_id == "":
        raise InputError("id is missing, or is neither a whole number nor text")
    return Job(
        id=job_id,
        tool_id=tool_id.strip(),
        tool_version=_text(record.get("tool_version")),
        created=_time(record, "create_time"),
        user=_text(_identifier(record.get("user"))),
        parameters=_nested(record, "parameters", dict),
        inputs=distinct_inputs(map(_input, _nested(record, "inputs", list))),
        user_defined=record.get("dynamic_tool_id") is not None,
    )


def read_run(record: Record) -> Run:
    job = read_job(record)
    metrics = {
        name: _number(value, name)
        for name, value in _nested(record, "metrics", dict).items()
        if name in METRICS and value is not None
    }
    state = str(record.get("state") or ("ok" if metrics else "unknown")).strip().lower()
    params = _nested(record, "destination_params", dict)
    sizing = ours_in(params)
    if under_docker(params):
        metrics = {name: value for name, value in metrics.items() if name not in _CGROUP_METRICS}
    try:
        orjson.dumps([job.parameters, sizing])
    except orjson.JSONEncodeError:  # the history could not store it
        raise InputError("parameters or destination_params nest deeper than 250 levels") from None
    info = str(record.get("info") or "").lower() if state == "error" else ""
    killed_for = next((kill for phrase, kill in _KILLS.items() if phrase in info), None) if info else None
    # A job with a record of version 1 may have run under another id than its environment's.
    stands_for = None if "rf_version" in sizing else sizing.get("rf_environment")
    return Run(
        job=job,
        state=state,
        ended=_ended(record, job, metrics),
        destination=_text(stands_for or record.get("destination_id")),
        killed_for=None if killed_for == "memory" and under_docker(params) else killed_for,
        metrics=metrics,
        # Params can hold Pulsar tokens, so only the request and our own record are taken from them.
        requested=requested(params) if params else {},
        sizing=sizing,
        copied=record.get("copied_from_job_id") is not None
        or str(record.get("imported")).lower() in ("true", "t", "1"),
    )


def under_docker(params: Mapping[str, Any]) -> bool:
    """Docker runs the tool outside the job's cgroup, whose usage is then that of the Docker client."""
    return "docker_enabled" in params and str(params["docker_enabled"]).strip().lower() in _TRUE


def _ended(record: Record, job: Job, metrics: Mapping[str, float]) -> float | None:
    # update_time also moves when a job is touched later.
    ended = metrics.get("end_epoch") or _time(record, "update_time")
    start = metrics.get("start_epoch") or job.created
    return ended or (start and start + metrics.get("runtime_seconds", 0))


def requested(params: Mapping[str, Any]) -> Amounts:
    try:
        return slurm.read_request(params, slurm.dialect_of(params)).stated
    except InputError:
        return {}  # another scheduler's options; the job's metrics still say what it was given


def _input(item: object) -> Input:
    if not isinstance(item, dict):
        raise InputError("each of inputs must be an object with name, extension and size")
    size = item.get("size")
    if size is not None:
        size = int(_number(size, "an input's size"))
    return Input(str(item.get("name") or "input"), _text(item.get("extension")), None if size and size < 0 else size)


def _nested(record: Record, key: str, kind: type) -> Any:
    value = record.get(key)
    if isinstance(value, str) and value:
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError as error:
            raise InputError(f"{key} is not valid JSON: {error.msg}") from None
    if value and not isinstance(value, kind):
        raise InputError(f"{key} must be a JSON {'object' if kind is dict else 'array'}")
    return value or kind()


def _identifier(value: object) -> object:
    """7, 7.0 and "7.0" are one id: a data frame writes the last two for a column with gaps."""
    if isinstance(value, float | str) and (whole := _WHOLE.fullmatch(str(value))):
        return int(whole[1])
    return value


def _text(value: object) -> str | None:
    return None if value is None or value == "" else str(value)


def _number(value: object, name: str) -> float:
    try:
        number = float(value) if type(value) in (int, float, str, Decimal) else math.nan  # type: ignore[arg-type]
    except ValueError:
        number = math.nan
    if not abs(number) < 1e20 or (name == "an input's size" and number > 2**62):
        raise InputError(f"{name} is {value!r:.40}; write a plain number, with a decimal point and no separators")
    return number


def _time(record: Record, key: str) -> float | None:
    value = record.get(key)
    if value is None or value == "":
        return None
    moment = value if isinstance(value, datetime) else parse_date(str(value), key)
    return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
