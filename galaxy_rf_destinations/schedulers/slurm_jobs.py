"""What Slurm says of a job once it is submitted: why it waits, and how it ended."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from galaxy_rf_destinations.core.attempts import Failure
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.schedulers.slurm import format_time, parse_time

# Reasons for waiting that no other job's end can lift.
_NEVER_STARTS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|MaxMemPerLimit|QOSMin\w+|(QOS|Assoc)Max\w*Per(Job|Node)\w*"
)
# And those that hold for ever only if the job alone is above the cap.
_CAPPED = re.compile(r"(QOS|Assoc)(Max\w*Per(User|Account)|Grp)\w*")
# Any other error of squeue's leaves open whether the job still runs.
_NOT_IN_THE_QUEUE = re.compile(r"invalid job id|squeue: (command )?not found|No such file or directory: 'squeue'", re.I)
UNREACHABLE = "UNREACHABLE"
_ENDED = frozenset(
    {
        *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "OVER_MEMORY"),
        *("BOOT_FAIL", "DEADLINE", "NODE_FAIL", "PREEMPTED", "REVOKED", "SPECIAL_EXIT"),
    }
)
# What slurmstepd writes to a job's error file, which outlasts Slurm's memory of the job. The first that matches counts.
_LOGGED_STATES = {
    "OVER_MEMORY": re.compile(r"Exceeded job memory limit(?! at some point)"),
    "TIMEOUT": re.compile(r"CANCELLED AT \S+ DUE TO TIME LIMIT"),
    "OUT_OF_MEMORY": re.compile(r"Detected \d+ oom[-_]kill event"),
    "CANCELLED": re.compile(r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+ (DUE to SIGNAL \w+ )?\*\*\*"),
}
_FAILURES: dict[str, Failure] = {
    "TIMEOUT": "walltime",
    "OUT_OF_MEMORY": "memory",
    "OVER_MEMORY": "memory",
    "CANCELLED": "cancelled",
}


class Answer(NamedTuple):
    """A command's output."""

    stdout: str
    stderr: str = ""


class Status(NamedTuple):
    state: str | None = None  # None: Slurm has forgotten the job
    walltime: int | None = None  # its limit
    reason: str = ""  # why it waits

    @property
    def may_still_run(self) -> bool:
        return self.state is not None and self.state not in _ENDED

    @property
    def can_never_start(self) -> bool:
        return bool(_NEVER_STARTS.fullmatch(self.reason))

    @property
    def is_capped(self) -> bool:
        return bool(_CAPPED.fullmatch(self.reason))


def logged_state(error_file_text: str) -> str | None:
    """OVER_MEMORY is our name for a kill by Slurm's OverMemoryKill, whose state is a plain FAILED."""
    return next((state for state, line in _LOGGED_STATES.items() if line.search(error_file_text)), None)


def failure_of(state: str | None) -> Failure:
    return _FAILURES.get(state or "", "unknown")


def state_of(failure: Failure | None) -> str:
    return next((state for state, meaning in _FAILURES.items() if meaning == failure), "FAILED")


class Slurm:
    """`run` takes a command to wherever the job was submitted from."""

    def __init__(self, run: Callable[[list[str]], Answer]) -> None:
        self._run = run

    def status(self, job_id: str) -> Status:
        number, cluster = _split(job_id)
        known = self._run(["squeue", *cluster, "--noheader", "--states=all", f"--jobs={number}", "--format=%T|%l"])
        if status := next(iter(_statuses(known.stdout)), None):
            return status
        accounted = self._run(["sacct", *cluster, "-X", "-n", "-P", f"--jobs={number}", "--format=State,Timelimit"])
        if ended := [status for status in _statuses(accounted.stdout)[-1:] if not status.may_still_run]:
            return ended[0]
        # If the controller has let it go, it has ended, even where the accounting lags.
        return Status(UNREACHABLE if known.stderr.strip() and not _NOT_IN_THE_QUEUE.search(known.stderr) else None)

    def waiting(self, job_ids: Iterable[str]) -> dict[str, Status]:
        """Those of the jobs that wait, in one call for each cluster."""
        wanted = {_split(job_id): job_id for job_id in job_ids}
        found = {}
        for cluster in {cluster for _, cluster in wanted}:
            answer = self._run(["squeue", *cluster, "--noheader", "--all", "--states=PD", "--format=%A|%T|%l|%r"])
            for line in answer.stdout.splitlines():
                number, _, rest = line.strip().partition("|")
                if (number, cluster) in wanted:
                    found[wanted[number, cluster]] = _statuses(rest)[0]
        return found

    def offer_minimum(self, job_id: str, seconds: int) -> None:
        """Lets backfill start the job in a gap that is shorter than its limit."""
        number, cluster = _split(job_id)
        answer = self._run(["scontrol", *cluster, "update", f"JobId={number}", f"TimeMin={format_time(seconds)}"])
        if answer.stderr.strip():
            raise InputError(answer.stderr.strip().replace(number, "N"))


def _split(job_id: str) -> tuple[str, tuple[str, ...]]:
    """slurm-drmaa writes `123.name` for a job on another cluster."""
    number, _, cluster = job_id.partition(".")
    return number, ("-M", cluster) if cluster else ()


def _statuses(output: str) -> list[Status]:
    statuses = []
    for line in output.splitlines():
        if "|" in line:
            state, limit, *reason = line.strip().split("|")
            walltime = parse_time(limit) if limit[:1].isdigit() or limit == "UNLIMITED" else None
            statuses.append(Status(state.split()[0], walltime, "".join(reason)))  # sacct says "CANCELLED by 0"
    return statuses
