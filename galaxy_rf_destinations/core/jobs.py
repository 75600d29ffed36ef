"""Jobs before they run, and runs after they end."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any, NamedTuple

from galaxy_rf_destinations.core.attempts import Attempt, Kill
from galaxy_rf_destinations.core.record import attempts_in
from galaxy_rf_destinations.core.resources import Amounts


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
    killed_for: Kill | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)  # under Galaxy's names and units
    requested: Amounts = field(default_factory=dict)
    sizing: Mapping[str, Any] = field(default_factory=dict)  # our record, from the destination's params
    copied: bool = False  # served from the job cache, or imported from another server

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """Empty unless we sized the job. Galaxy itself keeps nothing of a failed attempt."""
        return attempts_in(self.sizing) if self.sizing else ()
