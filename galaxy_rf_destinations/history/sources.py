"""What an admin names as a source, and its import."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from galaxy_rf_destinations.core.errors import InputError, refuse_secrets
from galaxy_rf_destinations.core.jobs import Run
from galaxy_rf_destinations.history import files
from galaxy_rf_destinations.history.accounting import import_sacct
from galaxy_rf_destinations.history.forgetting import SACCT
from galaxy_rf_destinations.history.intake import Intake
from galaxy_rf_destinations.history.records import read_run
from galaxy_rf_destinations.history.store import History
from galaxy_rf_destinations.history.text_files import open_lines, peek
from galaxy_rf_destinations.schedulers import sacct
from galaxy_rf_destinations.schedulers.slurm_accounting import Sacct

_NAMES_TO_USE = "runtime_seconds, memory.peak and input_size (both in bytes), galaxy_slots; docs/history.md has all"
_OF_A_JOB_FILE = re.compile(r"^\s*[{\[]|tool[_ -]?id", re.I)
_MAY_BE_USAGE = re.compile(r"run_?time|wall|elapsed|duration|seconds|mem|rss|peak|cpu")
# A file's first jobs are held back until one of them is of use, but no more than these.
_MOST_HELD_BACK = 100_000


class Options(NamedTuple):
    server: str
    since: float
    on_bad_row: Callable[[str], None]
    on_progress: Callable[[int, int | None], None]


class Imported(NamedTuple):
    name: str
    counts: Counter[str]
    ignored_columns: set[str]
    is_accounting: bool


def is_database(source: str) -> bool:
    return "://" in source or source.lower().endswith((".yml", ".yaml"))


def stored_name(source: str) -> str:
    """The name under which the history knows the source."""
    if source == SACCT:
        return source
    if is_database(source):
        from galaxy_rf_destinations.history import database

        return database.public_name(database.database_url(source))
    refuse_secrets(source)
    return str(Path(source).absolute())


def import_source(history: History, source: str, options: Options) -> Imported:
    name, ignored = stored_name(source), set[str]()
    shown = name if is_database(source) else source

    def intake(stored_as: str) -> Intake:
        return Intake(history.db, stored_as, options.server, lambda problem: options.on_bad_row(f"{shown}: {problem}"))

    def on_bad_row(problem: str) -> None:
        options.on_bad_row(f"{shown}, {problem}")

    if source == SACCT:
        taken = intake(SACCT)
        import_sacct(taken, Sacct(on_bad_row), options.since, options.on_progress)
    elif is_database(source):
        from galaxy_rf_destinations.history import database, paging

        with database.connect(database.database_url(source)) as connection:
            taken = intake(name)
            paging.DatabaseImport(connection, taken, on_bad_row).run(options.since, options.on_progress)
    else:
        with open_lines(Path(source)) as lines:
            top, lines = peek(lines)
            if any(map(sacct.is_header, takewhile(lambda line: not _OF_A_JOB_FILE.search(line), top))):
                taken = intake(SACCT)
                taken.add_accounting(_since(sacct.read_jobs(lines, on_bad_row), options.since))
                if not taken.counts["joined"] + taken.counts["unjoined"]:
                    raise InputError("it has sacct's header, but no job that has ended in the period")
            else:
                taken = intake(name)
                runs = _if_of_use(files.read_records(lines, read_run, on_bad_row, ignored), ignored)
                taken.add_runs(_selected(runs, options, taken.counts))
    return Imported(shown, taken.counts, ignored, taken.source == SACCT)


def _since(records: Iterator[sacct.SlurmJob], since: float) -> Iterator[sacct.SlurmJob]:
    return (record for record in records if (record.attempt.submitted or math.inf) >= since)


def _selected(runs: Iterator[Run], options: Options, counts: Counter[str]) -> Iterator[Run]:
    for count, run in enumerate(runs):
        if count % 2000 == 0:
            options.on_progress(count, None)
        if (run.job.created or math.inf) >= options.since:
            yield run
        else:
            counts["earlier"] += 1


def _if_of_use(runs: Iterator[Run], ignored: set[str]) -> Iterator[Run]:
    """Raises InputError for a file that has nothing, or whose columns for usage go by names that we do not know."""
    empty: list[Run] = []
    has_usage = has_anything = False
    for run in runs:
        has_usage = has_usage or bool(run.metrics or run.killed_for)
        job = run.job
        if has_anything or has_usage or job.inputs or job.parameters or run.scheduler_id or run.requested or run.sizing:
            has_anything = True
            yield from empty
            empty.clear()
            yield run
        elif len(empty) < _MOST_HELD_BACK:
            empty.append(run)
        else:
            break
    if not has_usage and (any(map(_MAY_BE_USAGE.search, ignored)) or (empty and ignored)):
        names = ", ".join(sorted(ignored))
        raise InputError(f"no job has any usage, and these columns were not understood: {names}. Use {_NAMES_TO_USE}")
    if empty:
        raise InputError(f"none of {len(empty):,} jobs has any usage, inputs or parameters. Use {_NAMES_TO_USE}")
