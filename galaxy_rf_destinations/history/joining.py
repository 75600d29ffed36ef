"""Which of Galaxy's jobs a record of Slurm's belongs to. Slurm reuses its ids, and several Galaxies can share it."""

import re
from collections.abc import Sequence

from galaxy_rf_destinations.core.jobs import Run, tool_name
from galaxy_rf_destinations.core.units import DAY
from galaxy_rf_destinations.schedulers.sacct import SlurmJob

# Galaxy names a job g, its id, its tool's id, and perhaps its user's address.
_GALAXYS_NAME = re.compile(r"g([0-9]{1,18})(?:_|$)")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9]")
# sacct prints local times, without their zone.
_SLACK_SECONDS = DAY
_LONGEST_WAIT_FOR_INPUTS = 30 * DAY


def galaxy_id_in(name: str) -> str | None:
    found = _GALAXYS_NAME.match(name)
    return found[1] if found else None


def owner_of(record: SlurmJob, candidates: Sequence[Run]) -> int | None:
    """Its place among the candidates. Of several that fit, it is the one created nearest to the submission."""
    places = [place for place, run in enumerate(candidates) if _fits(record, run)]
    if len(places) < 2:
        return places[0] if places else None
    submitted = record.attempt.submitted
    if submitted is None:
        return None
    return min(places, key=lambda place: abs((candidates[place].job.created or 0) - submitted))


def lifetime(run: Run) -> tuple[float, float] | None:
    """When Slurm may have had the job, with a margin."""
    created, ended = run.job.created, run.metrics.get("end_epoch") or run.updated
    if not created:
        return (ended - _LONGEST_WAIT_FOR_INPUTS, ended + _SLACK_SECONDS) if ended else None
    return created - _SLACK_SECONDS, (ended or created + _LONGEST_WAIT_FOR_INPUTS) + _SLACK_SECONDS


def _fits(record: SlurmJob, run: Run) -> bool:
    period, submitted = lifetime(run), record.attempt.submitted
    if run.copied or (period and submitted and not period[0] <= submitted <= period[1]):
        return False
    has_its_id = (run.scheduler_id or "").partition(".")[0] == record.attempt.scheduler_id
    named = galaxy_id_in(record.name)
    if named is None or not str(run.job.id).isdecimal():
        return has_its_id
    if named != str(run.job.id):
        return False
    # The plain DRMAA runner cuts a name short.
    expected = _NOT_IN_A_NAME.sub("_", f"g{named}_{tool_name(run.job.tool_id)}")
    return has_its_id or run.job.user_defined or record.name.startswith(expected) or expected.startswith(record.name)
