"""Jobs before they run, runs after they end, and the resources that they are given."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any, Literal, NamedTuple

from galaxy_rf_destinations.core.units import format_duration, format_size

Resource = Literal["walltime", "memory", "cores"]
RESOURCES: tuple[Resource, ...] = ("walltime", "memory", "cores")
# Some of the resources, in seconds, MiB and cores.
Amounts = dict[Resource, int]
# Why an attempt failed.
Cause = Literal["walltime", "memory", "unknown"]


class Resources(NamedTuple):
    walltime_seconds: int
    memory_mb: int
    cores: int

    @classmethod
    def of(cls, amounts: Mapping[Resource, int]) -> "Resources":
        return cls(amounts["walltime"], amounts["memory"], amounts["cores"])

    def amounts(self) -> Amounts:
        return {"walltime": self.walltime_seconds, "memory": self.memory_mb, "cores": self.cores}

    def covers(self, other: "Resources") -> bool:
        return self[0] >= other[0] and self[1] >= other[1] and self[2] >= other[2]

    def raised_to(self, other: "Resources") -> "Resources":
        return Resources(*map(max, self, other))


def format_amount(resource: Resource, amount: float) -> str:
    if resource == "cores":
        return f"{round(amount, 1):g} {'core' if round(amount, 1) == 1 else 'cores'}"
    return format_duration(amount) if resource == "walltime" else format_size(amount)


class Input(NamedTuple):
    name: str
    extension: str | None
    size: int | None


def distinct_inputs(inputs: Iterable[Input]) -> tuple[Input, ...]:
    """Galaxy records the first dataset of a multiple input twice, as `name` and as `name1`."""
    listed = tuple(inputs)
    if len(listed) < 2:
        return listed
    aliases = {(name[:-1], extension, size) for name, extension, size in listed if name[-1:] == "1"}
    return tuple(filterfalse(aliases.__contains__, listed))


def tool_family(tool_id: str) -> str:
    """The id without its version. Only Tool Shed ids carry one."""
    _, shed, path = tool_id.partition("/repos/")
    return tool_id.rpartition("/")[0] if shed and path.count("/") >= 3 else tool_id


def tool_name(tool_id: str) -> str:
    """The bare id, such as `bwa_mem`. Owners can share one, so it names a tool but never keys a model."""
    return tool_family(tool_id).rpartition("/")[2]


@dataclass(slots=True)
class Job:
    """What is known before dispatch, and nothing else."""

    id: int | str
    tool_id: str
    tool_version: str | None = None
    created: float | None = None  # seconds since 1970, UTC
    user: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    inputs: tuple[Input, ...] = ()
    user_defined: bool = False

    def input_bytes(self) -> int:
        return sum(item.size or 0 for item in self.inputs)


@dataclass(slots=True)
class Run:
    """A job, what it was given, what it used and how it ended."""

    job: Job
    state: str = "ok"
    ended: float | None = None
    destination: str | None = None
    killed_for: Cause | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)  # under Galaxy's names and units
    requested: Amounts = field(default_factory=dict)
    note: Mapping[str, Any] = field(default_factory=dict)  # what our rule left in the destination's params
    copied: bool = False  # served from the job cache, or imported from another server
