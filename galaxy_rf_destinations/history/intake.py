"""What one source has to say, merged into the history a batch at a time."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import orjson

from galaxy_rf_destinations.core.attempts import Accounted
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Job, Run
from galaxy_rf_destinations.history import merging
from galaxy_rf_destinations.history.joining import galaxy_id_in, owner_of
from galaxy_rf_destinations.history.rows import ANY_OF, ENCODED_ID_LENGTH, FINISHED_STATES, Row, one_of, to_row, to_run
from galaxy_rf_destinations.schedulers.sacct import SlurmJob

T = TypeVar("T")

# As JSON. Parsed, a batch can take thirty times as much.
_BATCH_BYTES = 4 * 2**20
_BYTES_OF_A_SLURM_JOB = 1000
_INSERT = f"INSERT INTO run (day, server, sources, {', '.join(Row._fields)}) VALUES (0, ?, ?{', ?' * len(Row._fields)})"
_UPDATE = f"UPDATE run SET sources = ?, {' = ?, '.join(Row._fields)} = ? WHERE serial = ?"


@dataclass(slots=True)
class _Entry:
    """A job of the history, while a batch works on it."""

    run: Run
    serial: int | None = None  # None until it is stored
    sources: str = " "
    was: tuple[Run, str] | None = None  # as it is stored
    row: Row | None = None  # of `run`, if that is at hand


class Intake:
    """Each batch is committed, so what was read before a source broke off is kept."""

    def __init__(self, db: sqlite3.Connection, source: str, server: str, on_bad_row: Callable[[str], None]) -> None:
        self.db, self.source, self.server, self._on_bad_row = db, source, server, on_bad_row
        db.execute("INSERT OR IGNORE INTO source (name, server) VALUES (?, ?)", (source, server))
        [self._source] = db.execute(
            "SELECT number FROM source WHERE name = ? AND server = ?", (source, server)
        ).fetchone()
        self._mark = f" {self._source} "
        self._first_new_serial = (db.execute("SELECT max(serial) FROM run").fetchone()[0] or 0) + 1
        self._met: set[int] = set()  # the serials of older jobs that this import has merged into
        self.counts = Counter[str]()

    @property
    def place(self) -> Any:
        """How far this source has been read, as its reader last noted."""
        [place] = self.db.execute("SELECT place FROM source WHERE number = ?", (self._source,)).fetchone()
        return place and orjson.loads(place)

    @place.setter
    def place(self, place: Any) -> None:
        self.db.execute("UPDATE source SET place = ? WHERE number = ?", (orjson.dumps(place), self._source))

    def has_ever_added(self) -> bool:
        return bool(self.db.execute("SELECT 1 FROM run WHERE instr(sources, ?) LIMIT 1", (self._mark,)).fetchone())

    def add_runs(self, runs: Iterable[Run], *, from_database: bool = False) -> None:
        """A database keeps offering the jobs that the admin had us forget, and a job in it can change as we read."""
        for batch in _batches(self._with_rows(runs), lambda item: sum(map(len, item[1][-3:]))):
            with self._transaction() as entries:
                if from_database:
                    batch = self._not_forgotten(batch)
                self._merge_runs(batch, entries, check_repeats=not from_database)
                self._join_waiting_records(entries)

    def add_accounting(self, records: Iterable[SlurmJob], *, keep_unjoined: bool = True) -> None:
        for batch in _batches(records, lambda _: _BYTES_OF_A_SLURM_JOB):
            with self._transaction() as entries:
                named = {galaxy_id_in(record.name) for record in batch} - {None}
                entries += self._stored(f"id {ANY_OF}", one_of(named))
                ids = {record.attempt.scheduler_id for record in batch if not galaxy_id_in(record.name)}
                ids |= {record.attempt.scheduler_id for record in batch} if self._has_encoded_ids() else set()
                known = {entry.serial for entry in entries}
                entries += [
                    one for one in self._stored(f"scheduler_id {ANY_OF}", one_of(ids)) if one.serial not in known
                ]

                index, unjoined = _index(entries), []
                for record in batch:
                    if not _join(record, index, self._mark):
                        unjoined.append(record)
                self.counts.update(joined=len(batch) - len(unjoined), unjoined=len(unjoined))
                if keep_unjoined:
                    rows = ((self.server, self._source, *_unjoined_row(record)) for record in unjoined)
                    self.db.executemany("INSERT OR IGNORE INTO unjoined VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _with_rows(self, runs: Iterable[Run]) -> Iterator[tuple[Run, Row]]:
        for run in runs:
            if run.state in FINISHED_STATES or run.state_is_assumed:
                yield run, to_row(run)
            else:
                self.counts["unfinished"] += 1

    def _not_forgotten(self, batch: list[tuple[Run, Row]]) -> list[tuple[Run, Row]]:
        query = f"SELECT id, created FROM forgotten WHERE id {ANY_OF} AND server = ?"
        forgotten = set(self.db.execute(query, (one_of(row.id for _, row in batch), self.server)))
        kept = [(run, row) for run, row in batch if (row.id, row.created) not in forgotten]
        self.counts["forgotten"] += len(batch) - len(kept)
        return kept

    def _merge_runs(self, batch: list[tuple[Run, Row]], entries: list[_Entry], check_repeats: bool) -> None:
        entries += self._stored(f"id {ANY_OF}", one_of(row.id for _, row in batch))
        known = {entry.serial for entry in entries}
        under_other_ids = [entry for entry in self._under_other_ids(batch) if entry.serial not in known]
        entries += under_other_ids
        by_id, by_time = defaultdict(list), defaultdict(list)
        for entry in entries:
            by_id[entry.run.job.id].append(entry)
        for entry in under_other_ids:
            by_time[entry.run.job.created].append(entry)

        for run, row in batch:
            candidates = by_id[run.job.id] + by_time.get(run.job.created, [])
            try:
                place = merging.same_job(run, [entry.run for entry in candidates]) if candidates else None
                if place is not None and check_repeats:
                    self._check_repeat(candidates[place], run)
            except InputError as error:
                self._on_bad_row(str(error))
                continue
            if place is None:
                entries.append(entry := _Entry(run, sources=self._mark, row=row))
                by_id[run.job.id].append(entry)
                was_finished = False
            else:
                entry = candidates[place]
                was_finished = entry.run.state in FINISHED_STATES
                _change(entry, merging.merged(entry.run, run), self._mark)
            is_finished = entry.run.state in FINISHED_STATES
            self.counts["known" if was_finished else "new" if is_finished else "unfinished"] += 1

    def _check_repeat(self, entry: _Entry, run: Run) -> None:
        """Within one file, a second record of a job corrects nothing: more likely each has a part of its inputs."""
        if entry.serial is not None and entry.serial < self._first_new_serial and entry.serial not in self._met:
            self._met.add(entry.serial)
        elif merging.inputs_differ(entry.run.job, run.job) or _have_another_input_each(entry.run.job, run.job):
            raise InputError(f"job {run.job.id} is there twice, with other inputs; put a job's rows next to each other")

    def _under_other_ids(self, batch: list[tuple[Run, Row]]) -> list[_Entry]:
        """The jobs that may be the batch's, where one came from Galaxy's API and the other from its database."""
        found = []
        if encoded := [row for run, row in batch if merging.has_encoded_id(run.job)]:
            tools, times = one_of({row.tool for row in encoded}), one_of(row.created for row in encoded)
            found += self._stored(
                f"tool {ANY_OF} AND created {ANY_OF} AND length(id) < {ENCODED_ID_LENGTH}", tools, times
            )
        if len(encoded) < len(batch) and self._has_encoded_ids():
            times = one_of(row.created for _, row in batch)
            found += self._stored(f"length(id) >= {ENCODED_ID_LENGTH} AND created {ANY_OF}", times)
        return found

    def _has_encoded_ids(self) -> bool:
        query = f"SELECT 1 FROM run INDEXED BY run_with_encoded_id WHERE length(id) >= {ENCODED_ID_LENGTH} LIMIT 1"
        return bool(self.db.execute(query).fetchone())

    def _join_waiting_records(self, entries: list[_Entry]) -> None:
        """Those of Slurm's that were imported before their jobs."""
        if not self.db.execute("SELECT 1 FROM unjoined LIMIT 1").fetchone():
            return
        index = _index(entries)
        query = (
            "SELECT rowid, source, name, attempt FROM unjoined "
            f"WHERE (galaxy_id {ANY_OF} OR scheduler_id {ANY_OF}) AND +server = ? ORDER BY rowid"
        )
        keys = one_of({key for _, key in index})
        for rowid, source, name, attempt in self.db.execute(query, (keys, keys, self.server)).fetchall():
            if _join(SlurmJob(name, Accounted(*orjson.loads(attempt))), index, f" {source} "):
                self.db.execute("DELETE FROM unjoined WHERE rowid = ?", (rowid,))

    def _stored(self, condition: str, *values: Any) -> list[_Entry]:
        query = f"SELECT serial, sources, job, outcome, parameters FROM run WHERE {condition} AND server = ?"
        entries = []
        for serial, sources, *blobs in self.db.execute(query, (*values, self.server)):
            run = to_run(*blobs)
            entries.append(_Entry(run, serial, sources, was=(run, sources)))
        return entries

    @contextmanager
    def _transaction(self) -> Iterator[list[_Entry]]:
        """Stores whatever is new or changed among the entries that the block puts in the list."""
        entries: list[_Entry] = []
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            yield entries
            new, changed, corrected = [], [], Counter[str]()
            for entry in entries:
                if entry.was is None:
                    new.append((self.server, entry.sources, *(entry.row or to_row(entry.run))))
                elif (entry.run, entry.sources) != entry.was:
                    row = to_row(entry.run)
                    changed.append((entry.sources, *row, entry.serial))
                    corrected[row.tool] += entry.run != entry.was[0]
            self.db.executemany(_INSERT, new)
            self.db.executemany(_UPDATE, changed)
            count_revisions(self.db, "corrected", corrected)


def count_revisions(db: sqlite3.Connection, column: str, by_tool: Counter[str]) -> None:
    """`train` refits a tool by these counts too, as its number of runs alone would hide them."""
    statement = (
        f"INSERT INTO revision (tool, {column}) VALUES (?, ?) ON CONFLICT (tool) DO UPDATE SET {column} = {column} + ?"
    )
    db.executemany(statement, ((tool, count, count) for tool, count in by_tool.items()))


def _batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = list[T](), 0
    try:
        for item in items:
            batch.append(item)
            size += size_of(item)
            if size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    except InputError:
        yield batch
        raise
    yield batch


def _have_another_input_each(one: Job, other: Job) -> bool:
    if len(one.inputs) != 1 or len(other.inputs) != 1:
        return False
    [first], [second] = one.inputs, other.inputs
    return bool(first.size and second.size) and (first.name, first.size) != (second.name, second.size)


def _change(entry: _Entry, run: Run, source_mark: str) -> None:
    entry.run, entry.row = run, None
    if source_mark not in entry.sources:
        entry.sources += source_mark.lstrip()


def _index(entries: list[_Entry]) -> dict[tuple[str, str], list[_Entry]]:
    index = defaultdict(list)
    for entry in entries:
        index["galaxy", str(entry.run.job.id)].append(entry)
        if entry.run.scheduler_id:
            index["slurm", entry.run.scheduler_id.partition(".")[0]].append(entry)
    return dict(index)


def _join(record: SlurmJob, index: dict[tuple[str, str], list[_Entry]], source_mark: str) -> bool:
    by_name = index.get(("galaxy", galaxy_id_in(record.name) or ""), [])
    by_id = index.get(("slurm", record.attempt.scheduler_id), [])
    candidates = by_name + [entry for entry in by_id if not any(entry is other for other in by_name)]
    place = owner_of(record, [entry.run for entry in candidates])
    if place is None:
        return False
    run = candidates[place].run
    _change(
        candidates[place], replace(run, accounted=merging.with_accounted(run.accounted, record.attempt)), source_mark
    )
    return True


def _unjoined_row(record: SlurmJob) -> tuple[str, str | None, str, bytes]:
    """Of a job that is not Galaxy's, the name is none of our business."""
    galaxy_id = galaxy_id_in(record.name)
    return record.attempt.scheduler_id, galaxy_id, record.name if galaxy_id else "", orjson.dumps(tuple(record.attempt))
