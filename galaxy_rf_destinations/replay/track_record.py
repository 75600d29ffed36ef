"""What really happened to the jobs that we sized, week by week."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from galaxy_rf_destinations.core.jobs import Run
from galaxy_rf_destinations.core.resources import RESOURCES, Resource, Resources
from galaxy_rf_destinations.core.units import DAY, UNLIMITED
from galaxy_rf_destinations.history.labels import measure
from galaxy_rf_destinations.history.store import History
from galaxy_rf_destinations.models.publishing import write_atomically
from galaxy_rf_destinations.replay.outcomes import Need, Try

WEEKS = 26
SIZED: tuple[Resource, ...] = ("walltime", "memory")


@dataclass
class Week:
    jobs: int = 0
    retried: int = 0
    fallbacks: Counter[str] = field(default_factory=Counter)  # by reason
    measured: Counter[Resource] = field(default_factory=Counter)  # jobs sized by a model, whose use is known
    covered: Counter[Resource] = field(default_factory=Counter)  # by their first request

    def coverage(self, resource: Resource) -> float | None:
        return self.covered[resource] / self.measured[resource] if self.measured[resource] else None

    def count(self, run: Run) -> None:
        attempts, need = run.sized_attempts, Need.of(measure(run))
        self.jobs += 1
        self.retried += len(attempts) > 1
        if reason := run.sizing.get("rf_reason"):
            self.fallbacks[str(reason)[:200]] += 1
        needs = {"walltime": need._replace(memory_mb=0), "memory": need._replace(seconds=0)}
        for resource in SIZED if attempts else ():
            if any(needs[resource][:2]) and run.sizing.get(f"rf_{resource}_source") == "model":
                self.measured[resource] += 1
                first = Resources.of(dict.fromkeys(RESOURCES, UNLIMITED) | attempts[0].wanted())
                self.covered[resource] += not Try.of(first, needs[resource]).killed_for


def by_week(history: History) -> dict[tuple[str, str], Week]:
    """Keyed by the week's Monday and the mode, newest first."""
    weeks: defaultdict[tuple[str, str], Week] = defaultdict(Week)
    end = history.end()
    for tool in history.tools():
        for run in history.sized_runs(tool, end - 7 * WEEKS * DAY, end + 1):
            day = datetime.fromtimestamp(run.job.created or run.ended or 0, timezone.utc).date()
            mode = "enforce" if run.sizing.get("rf_mode") == "enforce" else "shadow"
            weeks[str(day - timedelta(days=day.weekday())), mode].count(run)
    return dict(sorted(weeks.items(), reverse=True))


def write_prometheus(weeks: dict[tuple[str, str], Week], path: Path) -> None:
    """For node_exporter's textfile collector."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"galaxy_rf_week_{name}", meaning, ["week", "mode", *labels], registry=registry)

    jobs, retried = gauge("jobs", "Jobs that we sized."), gauge("retried_jobs", "Jobs that we retried.")
    coverage = gauge("coverage_ratio", "Of jobs sized by a model, those within their first request.", "resource")
    fallbacks = gauge("fallback_jobs", "Jobs that got the fallback for some resource.", "reason")
    for key, week in weeks.items():
        jobs.labels(*key).set(week.jobs)
        retried.labels(*key).set(week.retried)
        for resource in week.measured:
            coverage.labels(*key, resource).set(week.coverage(resource) or 0)
        for reason, count in week.fallbacks.items():
            fallbacks.labels(*key, reason).set(count)
    write_atomically(path, generate_latest(registry))
