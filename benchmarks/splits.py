"""The three sizing tasks: what is learned from, what is decided, and how the requests are scored."""

import math
import runpy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from harness import DATA, SHARED, Record, org_years, read_records

SCORER = runpy.run_path(str(SHARED / "score.py"))
Figures = dict[str, float]


class Task(NamedTuple):
    resource: str
    files: list[Path]
    settings: str
    scored_from: str  # the rest of the files; defaults are never chosen on it
    earlier_periods: list[tuple[str, str]]
    score: Callable[[list[Record], list[Record]], Figures]
    limits: Figures  # within which a method counts as safe

    def split(self, since: str, until: str = "9999") -> tuple[list[Record], list[Record]]:
        """The past, and the later jobs that are scored."""
        past, later = [], []
        for record in read_records(*self.files):
            if record["create_time"] < until:
                (past if record["create_time"] < since else later).append(record)
        if self.resource == "cores":
            past_with_cpu = [job for job in past if busy_cores(job) is not None]
            multi_core = [job for job in later if busy_cores(job) is not None and job["metrics"]["galaxy_slots"] > 1]
            return past, SCORER["scored_jobs"](past_with_cpu, multi_core)
        return past, SCORER["scored_jobs"](past, later)

    def is_safe(self, figures: Figures) -> bool:
        return all(figures[name] <= limit for name, limit in self.limits.items())


def busy_cores(job: Record) -> float | None:
    """None where it is missing, or impossible on the cores that the job had."""
    metrics = job["metrics"]
    if "cpuacct.usage" not in metrics or not metrics.get("runtime_seconds"):
        return None
    busy = metrics["cpuacct.usage"] / 1e9 / metrics["runtime_seconds"]
    return busy if busy <= metrics.get("galaxy_slots", 0) else None


def score_cores(jobs: list[Record], decisions: Iterable[Record]) -> Figures:
    given = {decision["id"]: decision["cores"] for decision in decisions}
    return {
        "jobs": len(jobs),
        "short_pct": 100 * sum(given[job["id"]] < busy_cores(job) for job in jobs) / len(jobs),
        "cores_before": sum(job["metrics"]["galaxy_slots"] for job in jobs) / len(jobs),
        "cores_needed": sum(math.ceil(busy_cores(job)) for job in jobs) / len(jobs),
        "cores_per_job": sum(given[job["id"]] for job in jobs) / len(jobs),
    }


TASKS = (
    Task(
        "walltime",
        org_years(2014, 2018),
        "",
        "2018-01-01",
        [("2017-01-01", "2017-05-01"), ("2017-05-01", "2017-09-01"), ("2017-09-01", "2018-01-01")],
        lambda jobs, decisions: SCORER["score"](jobs, decisions)["walltime"],
        {"killed_pct": 1, "lost_core_hours_pct": 3},
    ),
    Task(
        "memory",
        [DATA / "usegalaxy-eu" / f"{name}.jsonl.gz" for name in ("past", "later")],
        "limits: {max_memory: 1TB}",
        "2021-09-01",
        [("2020-12-01", "2021-06-01"), ("2021-03-01", "2021-09-01"), ("2021-06-01", "2021-09-01")],
        lambda jobs, decisions: SCORER["score"](jobs, decisions)["memory"],
        {"killed_pct": 2},
    ),
    Task(
        "cores",
        [DATA / "usegalaxy-org-one-day.jsonl.gz"],
        "",
        "2022-07-01T12",
        [("2022-07-01T06", "2022-07-01T12"), ("2022-07-01T08", "2022-07-01T12"), ("2022-07-01T10", "2022-07-01T12")],
        score_cores,
        {"short_pct": 2},
    ),
)
