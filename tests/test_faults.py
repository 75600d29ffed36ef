"""Killed commands, a full disk and two at once, while a handler keeps deciding."""

import os
import random
import resource
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from sites import GB, MAPPER

from galaxy_rf_destinations.core.jobs import Input, Job
from galaxy_rf_destinations.models import publishing
from galaxy_rf_destinations.models.live import LiveSite
from galaxy_rf_destinations.models.store import Models
from galaxy_rf_destinations.synthetic import synthetic_history

GALAXY_RF = Path(sys.executable).with_name("galaxy-rf")
JOBS = [
    Job(1, MAPPER.replace("read_mapper", name), inputs=(Input("input", None, GB),))
    for name in ("read_mapper", "assembler")
]
BEFORE, MORE = 4000, 15_000


def start(site, *words, **options):
    command = [GALAXY_RF, *map(str, words), "--config", site.config_file]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def stored_jobs(site):
    with closing(sqlite3.connect(site.data_dir / "history.sqlite", timeout=60)) as history:
        assert history.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return history.execute("SELECT count(*), count(DISTINCT id) FROM run").fetchone()


@pytest.fixture
def more_jobs(trained):
    return trained.write(job | {"id": job["id"] + BEFORE} for job in synthetic_history(MORE, seed=2))


@contextmanager
def handler_deciding(site):
    """Every decision must come from one whole training run."""
    live, seen, stop = LiveSite(site.config_file), [], threading.Event()

    def decide():
        while not stop.wait(0.02):
            live.refresh()
            seen.append(live.predict(JOBS))

    thread = threading.Thread(target=decide)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    expected = {version: Models(site.data_dir, version).predict(JOBS) for version in publishing.versions(site.data_dir)}
    assert seen
    assert all(predictions == expected[predictions[0].model_version] for predictions in seen)


def kill_once_it_writes(process, written, rng):
    """At a random moment soon after `written` first changes, as most of a short run is start-up."""
    before = written()
    while process.poll() is None and written() == before:
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.15))
    process.kill()
    return process.wait() == -9


def test_import_and_train_killed_at_random_points(trained, more_jobs):
    rng, history, files = random.Random(0), trained.data_dir / "history.sqlite", trained.data_dir / "models/files"
    with handler_deciding(trained):
        killed = [
            kill_once_it_writes(start(trained, "import", more_jobs), lambda: history.stat().st_mtime_ns, rng)
            for _ in range(2)
        ]
        count, distinct = stored_jobs(trained)
        assert BEFORE <= count == distinct
        trained.run("import", more_jobs)
        killed += [
            kill_once_it_writes(start(trained, "train"), lambda: files.stat().st_mtime_ns, rng) for _ in range(3)
        ]
        assert any(killed[:2])
        assert any(killed[2:])
        trained.run("train")
    assert stored_jobs(trained) == (BEFORE + MORE,) * 2
    assert trained.run("check").stdout.startswith("OK")
    assert not list(trained.data_dir.rglob(".partial-*"))


def test_a_disk_that_takes_no_more(trained, more_jobs):
    def files_up_to(size):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}

    history, live = trained.data_dir / "history.sqlite", Models(trained.data_dir).version
    with handler_deciding(trained):
        for words, size in ((("import", more_jobs), history.stat().st_size + 50_000), (("train", "--full"), 20_000)):
            process = start(trained, *words, **files_up_to(size))
            message = process.communicate()[1]
            assert (process.returncode, "Traceback" in message, str(trained.data_dir) in message) == (1, False, True)
    assert (stored_jobs(trained), Models(trained.data_dir).version) == ((BEFORE, BEFORE), live)
    trained.run("import", more_jobs)
    assert stored_jobs(trained) == (BEFORE + MORE,) * 2
    trained.run("train")


def test_two_of_each_at_once(trained, more_jobs):
    with handler_deciding(trained):
        processes = [start(trained, *words) for words in (("import", more_jobs), ("train", "--full")) for _ in range(2)]
        messages = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes].count(0) >= 3
    assert all(
        "another galaxy-rf" in text for text, process in zip(messages, processes, strict=True) if process.returncode
    )
    assert stored_jobs(trained) == (BEFORE + MORE,) * 2


def test_a_second_trainer_is_turned_away(trained):
    with publishing.sole_writer(trained.data_dir):
        assert "another galaxy-rf is writing" in start(trained, "train").communicate()[1]


def test_galaxy_can_reach_the_models_whatever_the_umask(site):
    before = os.umask(0o077)
    try:
        site.learn(synthetic_history(200))
    finally:
        os.umask(before)
    paths = [path for path in (site.data_dir, *site.data_dir.rglob("*")) if path.suffix not in (".npz", ".json")]
    private = {path.name for path in paths if not path.stat().st_mode & stat.S_IROTH}
    assert private - {"lock"} == {"history.sqlite"}


def test_a_nightly_run_refits_only_what_has_moved_on_and_old_runs_are_pruned(trained):
    trained.configure(training={"keep_runs": 2})
    trained.run("train")
    new = [job | {"id": job["id"] + BEFORE} for job in synthetic_history(2000, seed=4) if "assembler" in job["tool_id"]]
    assert "refitted 1 of 6 tools" in trained.learn(new).stdout
    for version in publishing.versions(trained.data_dir):
        Models(trained.data_dir, version).load_all()
    assert len(publishing.versions(trained.data_dir)) == 2
