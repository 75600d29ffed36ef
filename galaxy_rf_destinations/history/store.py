"""The imported history: one SQLite file that only its owner can read."""

import itertools
import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from galaxy_rf_destinations.core.directories import make_public_directory
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Input, Job, Run, tool_family
from galaxy_rf_destinations.core.units import DAY

FORMAT_VERSION = 1
FINISHED_STATES = ("ok", "error")
_BATCH = 5000
_TYPICAL_AMONG = 101

# Ids are unique within one Galaxy only, so the tool and the day are part of a job's identity.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS run (
    serial INTEGER PRIMARY KEY, tool TEXT NOT NULL, id TEXT NOT NULL, day INTEGER NOT NULL,
    created REAL NOT NULL, ended REAL NOT NULL, retried INTEGER NOT NULL,
    job BLOB NOT NULL, outcome BLOB NOT NULL, parameters BLOB NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS run_identity ON run (id, day, tool);
CREATE INDEX IF NOT EXISTS run_by_tool ON run (tool, created, ended, retried);
CREATE TABLE IF NOT EXISTS source (name TEXT PRIMARY KEY, read_until REAL NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# A job is stored again only if more is now known of it. Galaxy can prune metrics, and we keep ours.
_UPSERT = """
INSERT INTO run (tool, id, day, created, ended, retried, job, outcome, parameters) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id, day, tool) DO UPDATE SET
    ended = excluded.ended, retried = excluded.retried, outcome = excluded.outcome,
    job = CASE WHEN length(excluded.job) > length(job) THEN excluded.job ELSE job END,
    parameters = CASE WHEN length(excluded.parameters) > length(parameters) THEN excluded.parameters ELSE parameters END
WHERE length(excluded.outcome) > length(outcome)
    OR (length(excluded.outcome) = length(outcome) AND length(excluded.parameters) > length(parameters))
"""
_SELECT = "SELECT job, outcome, parameters FROM run "


class ToolHistory(NamedTuple):
    runs: int
    first: float
    last: float
    retried: int  # after we lowered them


class History:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def add(self, runs: Iterable[Run]) -> Counter[str]:
        """Stores the finished runs, committing as it goes, and counts what became of each."""
        counts = Counter[str]()
        remaining = iter(runs)
        while True:
            batch: list[Run] = []
            try:
                for run in itertools.islice(remaining, _BATCH):
                    batch.append(run)
            finally:  # what was read before a source broke off is kept
                rows = [_row(run) for run in batch if run.state in FINISHED_STATES]
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    before = self._last_serial()
                    self._db.executemany(_UPSERT, rows)
                    new = self._last_serial() - before
            counts.update(new=new, known=len(rows) - new, unfinished=len(batch) - len(rows))
            if len(batch) < _BATCH:
                return counts

    def tools(self, ended_before: float = math.inf) -> dict[str, ToolHistory]:
        query = "SELECT tool, count(*), min(created), max(created), sum(retried) FROM run WHERE ended < ? GROUP BY tool"
        return {tool: ToolHistory(*rest) for tool, *rest in self._db.execute(query, (ended_before,))}

    def arrivals(self, since: float, until: float) -> dict[str, int]:
        """How many runs of each tool were created in the period."""
        query = "SELECT tool, count(*) FROM run WHERE created >= ? AND created < ? GROUP BY tool"
        return dict(self._db.execute(query, (since, until)))

    def created_quantile(self, share: float, until: float) -> float:
        """The time by which that share of the runs before `until` had been created."""
        rows = self._db.execute("SELECT created FROM run WHERE created < ?", (until,))
        times = np.fromiter((created for (created,) in rows), float)
        return float(np.quantile(times, share, method="lower")) if len(times) else until

    def latest_runs(self, tool: str, count: int, ended_before: float = math.inf) -> list[Run]:
        """The tool's last `count` runs, oldest first."""
        query = _SELECT + (
            "WHERE tool = ? AND ended < ? ORDER BY created DESC, ended DESC, retried DESC, serial DESC LIMIT ?"
        )
        return [_run(*row) for row in self._db.execute(query, (tool, ended_before, count))][::-1]

    def typical_job(self, tool: str) -> Job:
        """Of the tool's latest jobs, the one with the median input."""
        latest = [run.job for run in self.latest_runs(tool, _TYPICAL_AMONG)]
        jobs = sorted([job for job in latest if job.inputs] or latest, key=Job.input_bytes)
        return jobs[len(jobs) // 2]

    def runs(self, tool: str, since: float = -math.inf, until: float = math.inf) -> Iterator[Run]:
        """The tool's runs that were created in the period, oldest first."""
        query = _SELECT + "WHERE tool = ? AND created >= ? AND created < ? ORDER BY created"
        return (_run(*row) for row in self._db.execute(query, (tool, since, until)))

    def all_runs(self, since: float) -> Iterator[Run]:
        """In no order, and without their parameters."""
        return (
            _run(job, outcome, b"{}")
            for job, outcome in self._db.execute("SELECT job, outcome FROM run WHERE created >= ?", (since,))
        )

    def sized_runs(self, tool: str, since: float) -> Iterator[Run]:
        """Those that we sized, in either mode."""
        query = _SELECT + "WHERE tool = ? AND created >= ? AND instr(outcome, ?)"
        return (_run(*row) for row in self._db.execute(query, (tool, since, b'"rf_mode"')))

    def find(self, job_id: str) -> Run | None:
        query = _SELECT + "WHERE id = ? ORDER BY day DESC"
        row = self._db.execute(query, (job_id,)).fetchone()
        return _run(*row) if row else None

    def read_until(self, source: str) -> float | None:
        row = self._db.execute("SELECT read_until FROM source WHERE name = ?", (source,)).fetchone()
        return row[0] if row else None

    def mark_read(self, source: str, until: float) -> None:
        self._db.execute("INSERT OR REPLACE INTO source VALUES (?, ?)", (source, until))

    def _last_serial(self) -> int:
        return self._db.execute("SELECT max(serial) FROM run").fetchone()[0] or 0


@contextmanager
def open_history(data_dir: Path, *, create: bool = False) -> Iterator[History]:
    path = data_dir / "history.sqlite"
    if create:
        make_public_directory(data_dir)
        if not path.exists():
            path.touch(mode=0o600)  # it holds what users typed
    elif not path.exists():
        raise InputError(f"there is no history in {data_dir}; run galaxy-rf import first")
    try:
        with closing(sqlite3.connect(path, timeout=600, isolation_level=None)) as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
                    "upgrade galaxy-rf-destinations"
                )
            if version == 0:
                db.executescript(_SCHEMA)
            db.execute("PRAGMA cache_size = -65536")
            yield History(db)
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}") from None


def _row(run: Run) -> tuple[Any, ...]:
    job = run.job
    inputs = [tuple(item) for item in job.inputs]
    outcome = (
        run.state,
        run.ended,
        run.destination,
        run.killed_for,
        run.metrics,
        run.requested,
        run.sizing,
        run.copied,
    )
    return (
        tool_family(job.tool_id),
        str(job.id),
        (job.created or 0) // DAY,
        job.created or run.ended or 0,
        run.ended or 0,
        len(run.attempts) > 1,
        orjson.dumps((job.id, job.tool_id, job.tool_version, job.created, job.user, inputs, job.user_defined)),
        orjson.dumps(outcome),
        orjson.dumps(job.parameters),
    )


def _run(job: bytes, outcome: bytes, parameters: bytes) -> Run:
    job_id, tool_id, version, created, user, inputs, user_defined = orjson.loads(job)
    inputs = tuple(map(Input._make, inputs))
    return Run(
        Job(job_id, tool_id, version, created, user, orjson.loads(parameters), inputs, user_defined),
        *orjson.loads(outcome),
    )
