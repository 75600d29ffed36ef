"""What a site has to learn memory and cores from: Galaxy's cgroup metrics, Slurm's accounting, or neither."""

from galaxy_rf_destinations.galaxy.findings import Finding
from galaxy_rf_destinations.schedulers.slurm_accounting import Accounting

_TURN_ON_CGROUP = "add {type: core} and {type: cgroup} to job_metrics in galaxy.yml"
_TURN_ON_ACCOUNTING = "set AccountingStorageType and JobAcctGatherType in slurm.conf"


def with_cgroup_metrics(accounting: Accounting | None) -> Finding:
    also = ", and from Slurm's accounting where those are missing" if accounting and accounting.has_usage else ""
    return Finding("note", f"memory and cores are learned from Galaxy's cgroup metrics{also}")


def without_cgroup_metrics(place: str, accounting: Accounting | None) -> Finding:
    problem = f"cgroup metrics are off on {place}"
    if accounting and accounting.has_usage:
        return Finding("note", f"{problem}, so memory and cores are learned from Slurm's accounting, by import sacct")
    return Finding("warning", f"{problem}, and {_state_of(accounting)}", _fix(accounting))


def first_advice(accounting: Accounting | None) -> str:
    """For `init`, which does not read galaxy.yml."""
    if accounting and accounting.has_usage:
        return "Slurm's accounting has memory and cores: add sacct to the sources of galaxy-rf import."
    return f"Unless Galaxy has cgroup metrics on, {_state_of(accounting)}: {_fix(accounting)}."


def _state_of(accounting: Accounting | None) -> str:
    why = "Slurm's accounting records no usage" if accounting else "Slurm cannot be asked from here"
    return f"memory and cores cannot be learned, as {why}"


def _fix(accounting: Accounting | None) -> str:
    return f"{_TURN_ON_CGROUP}, or {_TURN_ON_ACCOUNTING if accounting else 'import sacct on a submit host'}"
