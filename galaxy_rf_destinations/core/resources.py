"""What a job is given: time, memory and cores."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from galaxy_rf_destinations.core.units import format_duration, format_size

Resource = Literal["walltime", "memory", "cores"]
RESOURCES: tuple[Resource, ...] = ("walltime", "memory", "cores")
# In seconds, MiB and cores. A resource that is absent is unstated, so Slurm chooses it.
Amounts = dict[Resource, int]


class Resources(NamedTuple):
    """An amount of each, under the names that our output and records use."""

    walltime_seconds: int
    memory_mb: int
    cores: int

    @classmethod
    def of(cls, amounts: Mapping[Resource, int]) -> "Resources":
        return cls(amounts["walltime"], amounts["memory"], amounts["cores"])

    def amounts(self) -> Amounts:
        return {"walltime": self.walltime_seconds, "memory": self.memory_mb, "cores": self.cores}


def at_most(amounts: Amounts, ceilings: Amounts) -> Amounts:
    if not ceilings:
        return amounts
    return {resource: min(amount, ceilings.get(resource, amount)) for resource, amount in amounts.items()}


def format_amount(resource: Resource, amount: float | None) -> str:
    if amount is None:
        return "unstated"
    if resource == "cores":
        return f"{round(amount, 1):g} {'core' if round(amount, 1) == 1 else 'cores'}"
    return format_duration(amount) if resource == "walltime" else format_size(amount)


def format_amounts(amounts: Amounts) -> str:
    return ", ".join(format_amount(name, amounts[name]) for name in RESOURCES if name in amounts) or "nothing stated"
