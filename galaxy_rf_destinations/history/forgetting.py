"""Removing jobs from the history."""

import math
import sqlite3
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Run, tool_family, tool_name
from galaxy_rf_destinations.history.intake import count_revisions
from galaxy_rf_destinations.history.rows import ANY_OF, NOT_ENDED, one_of, to_row, to_run

SACCT = "sacct"


class Selection(NamedTuple):
    """A job must meet all that is given."""

    tool: str | None = None  # a bare id, or a Tool Shed id with or without its version
    user: str | None = None
    since: float = -math.inf
    until: float = math.inf
    source: str | None = None
    server: str | None = None


class Forgotten(NamedTuple):
    jobs: int
    other_sources: list[str]  # that also told of them, when whole sources are forgotten


def forget(db: sqlite3.Connection, selection: Selection, *, for_real: bool = True) -> Forgotten:
    """Of the source `sacct`, only what Slurm said of them is removed."""
    db.execute("PRAGMA secure_delete = ON")  # or a user's parameters would stay in the file's free pages
    with db:
        db.execute("BEGIN IMMEDIATE")
        sources = _source_numbers(db, selection)
        chosen = [row for row in _candidates(db, selection, sources) if _matches(to_run(*row[-2:]), selection)]
        others = _other_sources(db, chosen, sources) if sources and selection.source != SACCT else []
        if for_real:
            count_revisions(db, "forgotten", Counter(tool for _, tool, *_ in chosen))
            if selection.source == SACCT:
                _drop_accounting(db, chosen, sources)
            else:
                _delete(db, chosen, selection, sources)
    return Forgotten(sum(tool != NOT_ENDED for _, tool, *_ in chosen), others)


def _numbers_in(chosen: list[Any]) -> set[int]:
    return {int(number) for _, _, numbers, *_ in chosen for number in numbers.split()}


def _other_sources(db: sqlite3.Connection, chosen: list[Any], sources: list[int]) -> list[str]:
    query = f"SELECT DISTINCT name FROM source WHERE number {ANY_OF} ORDER BY name"
    return [name for (name,) in db.execute(query, (one_of(_numbers_in(chosen).difference(sources)),))]


def _source_numbers(db: sqlite3.Connection, selection: Selection) -> list[int]:
    if selection.source is None:
        return []
    known = db.execute("SELECT number, name FROM source ORDER BY name").fetchall()
    numbers = [number for number, name in known if name == selection.source]
    if not numbers:
        names = ", ".join(dict.fromkeys(name for _, name in known)) or "not on record until they are imported again"
        raise InputError(f"the history has no such source; its sources are {names}")
    return numbers


def _candidates(db: sqlite3.Connection, selection: Selection, sources: list[int]) -> sqlite3.Cursor:
    conditions, values = ["created >= ?", "created < ?"], list[Any]((selection.since, selection.until))
    if selection.server is not None:
        conditions.append("server = ?")
        values.append(selection.server)
    if sources:
        conditions.append("(" + " OR ".join(f"instr(sources, ' {number} ')" for number in sources) + ")")
    return db.execute(f"SELECT serial, tool, sources, job, outcome FROM run WHERE {' AND '.join(conditions)}", values)


def _matches(run: Run, selection: Selection) -> bool:
    tool_id = run.job.tool_id
    has_period = selection.since > -math.inf or selection.until < math.inf
    return (
        selection.tool in (None, tool_id, tool_family(tool_id), tool_name(tool_id))
        and selection.user in (None, run.job.user)
        and (not has_period or bool(run.job.created or run.ended))
    )


def _delete(db: sqlite3.Connection, chosen: list[Any], selection: Selection, sources: list[int]) -> None:
    serials = one_of(serial for serial, *_ in chosen)
    among = f"serial {ANY_OF}"
    if selection._replace(source=None, server=None) != Selection():
        # Or the next import would bring back any of them that Galaxy has touched.
        db.execute(f"INSERT OR IGNORE INTO forgotten SELECT id, created, server FROM run WHERE {among}", (serials,))
    else:
        # The other sources of these jobs are read again, and sacct is asked again.
        others = _numbers_in(chosen)
        db.execute(f"UPDATE source SET place = NULL WHERE number {ANY_OF}", (one_of(others),))
        db.execute(f"DELETE FROM unjoined WHERE source {ANY_OF}", (one_of(sources),))
    db.execute(f"DELETE FROM run WHERE {among}", (serials,))


def _drop_accounting(db: sqlite3.Connection, chosen: list[Any], sources: list[int]) -> None:
    for serial, _, numbers, job, outcome in chosen:
        row = to_row(replace(to_run(job, outcome), accounted=()))
        kept = "".join(f"{number} " for number in numbers.split() if int(number) not in sources)
        statement = "UPDATE run SET outcome = ?, sources = ?, asked_sacct = 0 WHERE serial = ?"
        db.execute(statement, (row.outcome, f" {kept}", serial))
    db.execute(f"DELETE FROM unjoined WHERE source {ANY_OF}", (one_of(sources),))
