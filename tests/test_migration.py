"""A history of format 1 becomes one of format 2, whole or not at all."""

import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from galaxy_rf_destinations.history.rows import MIGRATIONS

KILLED_AT_STEP = """
import os, signal, sqlite3, sys
from galaxy_rf_destinations.history import rows

db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("PRAGMA cache_size = 1")  # so that pages reach the file before the commit
db.set_trace_callback(lambda statement: statement == rows.MIGRATIONS[1][int(sys.argv[2])] and os.kill(os.getpid(), 9))
rows.migrate(db)
"""


@pytest.fixture
def old_history(site):
    with tarfile.open(Path(__file__).with_name("stored") / "format-1.tar.gz") as files:
        files.extractall(site.directory, filter="data")
    return site.data_dir / "history.sqlite"


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump()), db.execute("PRAGMA user_version").fetchone()


@pytest.mark.parametrize("step", [1, 8, len(MIGRATIONS[1]) - 1])
def test_a_killed_migration_loses_nothing(site, old_history, step):
    before = dump(old_history)
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_STEP, old_history, str(step)], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert dump(old_history) == before
    assert len(site.stored()) == len((site.directory / "jobs.jsonl").read_text().splitlines())


def test_its_jobs_are_known_to_a_later_import(site, old_history):
    assert ": 0 new jobs" in site.run("import", site.directory / "jobs.jsonl").stdout
