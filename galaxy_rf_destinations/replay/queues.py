"""What each way of sizing jobs does to a queue: workloads from a backtest or an SWF log, and their waits."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import delayed
from numpy.typing import NDArray

from galaxy_rf_destinations.config import DEFAULT_FLOORS
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.units import MINUTE, UNLIMITED, format_size
from galaxy_rf_destinations.history.text_files import open_lines
from galaxy_rf_destinations.models.forest import Floats
from galaxy_rf_destinations.replay.backtest import FOLLOWED, Backtest
from galaxy_rf_destinations.replay.scheduler import ATTEMPT_FIELDS, Cluster, start_times
from galaxy_rf_destinations.training.parallel import in_parallel

SLOWDOWN_BOUND_SECONDS = 10
DEFAULT_LOAD = 0.8
DEFAULT_NODE_CORES = 32
DEFAULT_MB_PER_CORE = 8192


@dataclass(frozen=True)
class Workload:
    runtimes: Floats  # of each job, as it really ran
    attempts: dict[str, NDArray[Any]]  # by method; the jobs are in the same order in each
    has_memory: bool

    def load(self, cluster: Cluster) -> float:
        """The share of the scarcer resource that the site's own requests would hold, over the time of their arrival."""
        site = fitted_to(cluster, self.attempts["site"])
        held = max(site["seconds"] @ site[name] / getattr(cluster, name) for name in ("cores", "memory_mb"))
        return float(held / cluster.nodes / max(np.nanmax(site["submitted"]) - np.nanmin(site["submitted"]), 1))

    def cluster(
        self,
        nodes: int | None = None,
        cores: int | None = None,
        memory_mb: int | None = None,
        load: float | None = None,
    ) -> Cluster:
        """Fills in what is not given. Memory binds only where the history has measured it."""
        cores = cores or DEFAULT_NODE_CORES
        node = Cluster(1, cores, memory_mb or (cores * DEFAULT_MB_PER_CORE if self.has_memory else UNLIMITED))
        return node._replace(nodes=nodes or max(math.ceil(self.load(node) / (load or DEFAULT_LOAD)), 1))


class QueueResult(NamedTuple):
    method: str
    policy: str
    mean_wait_seconds: float  # over all of a job's attempts
    p95_wait_seconds: float
    mean_bounded_slowdown: float
    mean_turnaround_seconds: float
    utilisation: float  # of the cores, from the first submission to the last end
    retried: int


def workload_of(backtest: Backtest, most_jobs: int | None = None) -> Workload:
    """Given `most_jobs`, the latest that many."""
    jobs, offsets = backtest.jobs(), np.cumsum([0, *(len(tool.jobs) for tool in backtest.tools.values())])
    tries = np.concatenate([tool.tries for tool in backtest.tools.values()])
    tries["job"] += np.repeat(offsets[:-1], [len(tool.tries) for tool in backtest.tools.values()]).astype(np.int32)
    runtimes, peaks = jobs["used"][:, :2].T.astype(float)
    timed = ~np.isnan(runtimes)
    if not timed.any():
        raise InputError("no job in the period has a runtime, so there is no queue to simulate")

    if most_jobs:
        timed &= jobs["created"] >= np.sort(jobs["created"][timed])[-most_jobs:][0]

    attempts = {}
    for number, method in enumerate(FOLLOWED):
        own = tries[(tries["method"] == number) & timed[tries["job"]]]
        rows = attempts[method.name] = np.zeros(len(own), ATTEMPT_FIELDS)
        for name in ("walltime", "memory_mb", "cores", "seconds"):
            rows[name] = own[name]
        rows["submitted"] = np.where(np.diff(own["job"], prepend=-1) != 0, jobs["created"][own["job"]], np.nan)

    perfect = attempts["perfect"] = attempts["site"].copy()
    perfect["walltime"] = np.maximum(np.ceil(perfect["seconds"] / MINUTE) * MINUTE, DEFAULT_FLOORS["walltime"])
    exact = np.maximum(np.ceil(peaks[timed]), DEFAULT_FLOORS["memory"])
    perfect["memory_mb"] = np.where(np.isnan(exact), perfect["memory_mb"], exact)
    has_memory = any(tool.totals[FOLLOWED[0]].jobs_with_peak for tool in backtest.tools.values())
    return Workload(runtimes[timed], attempts, has_memory)


def read_swf(path: Path) -> tuple[Workload, Cluster, int]:
    """A log in the Standard Workload Format, on one pool of processors. Also counts the jobs in it that never ran."""
    processors, rows, never_ran = 0, [], 0
    with open_lines(path) as lines:
        for number, line in enumerate(lines, 1):
            if stated := re.match(r"\s*;\s*MaxProcs:\s*(\d{1,7})", line, re.IGNORECASE):
                processors = int(stated[1])
            elif fields := line.partition(";")[0].split():
                try:
                    _, submitted, _, seconds, given, _, _, asked, walltime = map(float, fields[:9])
                    cores = int(asked if asked > 0 else given)
                    if not (cores < 10**7 and abs(submitted) + abs(seconds) + abs(walltime) < 1e15):
                        raise ValueError
                except (ValueError, OverflowError):
                    raise InputError(f"line {number}: expected an SWF job, which starts with nine numbers") from None
                if seconds < 0 or cores < 1:
                    never_ran += 1
                else:
                    walltime = walltime if walltime > 0 else seconds
                    rows.append((submitted, walltime, 0, cores, min(seconds, walltime)))
        if not rows:
            raise InputError("it has no jobs that ran")
    site = np.array(rows, ATTEMPT_FIELDS)
    perfect = site.copy()
    perfect["walltime"] = site["seconds"]
    cluster = Cluster(1, processors or int(site["cores"].max()), UNLIMITED)
    return Workload(site["seconds"], {"site": site, "perfect": perfect}, False), cluster, never_ran


def describe(cluster: Cluster) -> str:
    memory = "" if cluster.memory_mb == UNLIMITED else f" and {format_size(cluster.memory_mb)}"
    return f"{cluster.nodes:,} {'node' if cluster.nodes == 1 else 'nodes'} of {cluster.cores:,} cores{memory}"


def fitted_to(cluster: Cluster, attempts: NDArray[Any]) -> NDArray[Any]:
    """A request beyond a node takes the whole node."""
    fitted = attempts.copy()
    fitted["cores"] = np.minimum(attempts["cores"], cluster.cores)
    fitted["memory_mb"] = 0 if cluster.memory_mb == UNLIMITED else np.minimum(attempts["memory_mb"], cluster.memory_mb)
    return fitted


def simulate(workload: Workload, cluster: Cluster, policies: Sequence[str] = ("fifo", "easy")) -> list[QueueResult]:
    cases = [(method, policy) for policy in policies for method in workload.attempts]
    tasks = (
        delayed(_simulate)(method, policy, fitted_to(cluster, workload.attempts[method]), workload.runtimes, cluster)
        for method, policy in cases
    )
    return sorted(in_parallel(tasks, runs=len(workload.runtimes)), key=lambda result: cases.index(result[:2]))


def _simulate(method: str, policy: str, attempts: NDArray[Any], runtimes: Floats, cluster: Cluster) -> QueueResult:
    ends = start_times(attempts, cluster, backfill=policy == "easy") + attempts["seconds"]
    firsts = np.flatnonzero(~np.isnan(attempts["submitted"]))
    submitted = attempts["submitted"][firsts]
    turnaround = np.maximum.reduceat(ends, firsts) - submitted
    wait = np.maximum(turnaround - np.add.reduceat(attempts["seconds"], firsts), 0)
    capacity = cluster.nodes * cluster.cores * max(ends.max() - submitted.min(), 1)
    return QueueResult(
        method,
        policy,
        float(wait.mean()),
        float(np.quantile(wait, 0.95)),
        float(np.maximum(turnaround / np.maximum(runtimes, SLOWDOWN_BOUND_SECONDS), 1).mean()),
        float(turnaround.mean()),
        float(attempts["seconds"] @ attempts["cores"] / capacity),
        int(np.count_nonzero(np.diff(firsts, append=len(attempts)) > 1)),
    )
