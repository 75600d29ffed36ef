import gzip
import json
import stat
from datetime import datetime, timedelta

import pytest
from sites import GB, MAPPER, record

from galaxy_rf_destinations.history.store import open_history

ROWS = [
    "id,tool_id,state,create_time,input_size,runtime_seconds,parameters.mode",
    "1,bwa,ok,2025-01-31 16:40:25,1000,60,fast",
    "2,bwa,ok,2025-02-13 08:00:00,2000,90,café",
]
CLEAN = "\n".join(ROWS) + "\n"


def stored(site):
    with open_history(site.data_dir) as history:
        return [run for tool in history.tools() for run in history.runs(tool)]


def import_bytes(site, data, name="jobs.csv", exit_code=0):
    (site.directory / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return site.run("import", site.directory / name, exit_code=exit_code)


def test_a_table_is_read_into_jobs(site):
    import_bytes(site, CLEAN)
    first, second = stored(site)
    assert (first.job.id, first.job.created, first.job.inputs[0].size) == (1, 1738341625, 1000)
    assert (second.metrics, second.job.parameters) == ({"runtime_seconds": 90}, {"mode": "café"})


SAVED_AS = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and blank rows": "Galaxy jobs\n\n" + CLEAN.replace("\n", "\n\n") + ",,,,,,\n",
    "capitals": CLEAN.replace("id,tool_id,state", "ID,Tool ID,State").replace(",ok,", ",OK,"),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in row.split(",")) for row in ROWS),
    "other dates": CLEAN.replace("2025-01-31 16:40:25", "31/01/2025 16:40:25").replace("13 08:00:00", "13T09:00+01:00"),
    "psql": "\n".join([f" {ROWS[0]}", "----+----", *(f" {row}" for row in ROWS[1:]), "(2 rows)"]).replace(",", " | "),
    "ids with a point": CLEAN.replace("\n1,", "\n1.0,"),
    "two files joined": "\n".join([*ROWS[:2], ROWS[0], ROWS[2]]),
}


@pytest.mark.parametrize("variant", [*SAVED_AS, "gzip"])
def test_a_file_as_people_save_it_gives_the_same_history(site, variant):
    if variant == "gzip":
        import_bytes(site, gzip.compress(CLEAN.encode()), "jobs.csv.gz")
    else:
        import_bytes(site, SAVED_AS[variant])
    runs = stored(site)
    (site.data_dir / "history.sqlite").unlink()
    import_bytes(site, CLEAN)
    assert runs == stored(site)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,bwa,ok,01/02/2025,1,1,a", "more than one date"),
        ('3,bwa,ok,2025-03-01,1,"1,5",a', "plain number"),
        ("3,,ok,2025-03-01,1,1,a", "tool_id is missing"),
        ("3,bwa,ok,2025-03-01,1,1,a,b", "8 cells under a header of 7"),
    ],
)
def test_a_bad_row_is_reported_with_its_line_and_the_others_are_kept(site, row, cause):
    result = import_bytes(site, "\n".join([*ROWS[:2], row, ROWS[2]]), exit_code=1)
    assert "jobs.csv, line 3: " in result.stderr
    assert cause in result.stderr
    assert [run.job.id for run in stored(site)] == [1, 2]


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (CLEAN.encode("latin-1"), "jobs.csv", "not UTF-8"),
        ("\n".join(ROWS[1:]), "jobs.csv", "gxadmin"),
        (json.dumps([record(1)], indent=1), "jobs.json", "one job on each line"),
        (gzip.compress(CLEAN.encode())[:-20], "jobs.csv.gz", "ended before"),
    ],
)
def test_an_unreadable_file_gets_a_message_with_the_cause(site, data, name, cause):
    assert cause in import_bytes(site, data, name, exit_code=1).stderr


def test_importing_again_never_duplicates_a_job(site):
    site.run("import", site.write(map(record, range(10))))
    assert "5 new jobs, 5 already known" in site.run("import", site.write(map(record, range(5, 15)))).stdout
    assert len(stored(site)) == 15


def test_metrics_that_galaxy_has_since_pruned_are_kept(site):
    site.run("import", site.write([record(1, peak=GB)]), site.write([record(1) | {"metrics": {}}], "pruned.jsonl"))
    assert stored(site)[0].metrics["memory.peak"] == GB


@pytest.fixture
def own_galaxy(tmp_path, job_conf):
    from in_process_galaxy import Galaxy

    (tmp_path / "database").mkdir()
    galaxy = Galaxy(tmp_path, f"sqlite:///{tmp_path}/database/universe.sqlite")
    galaxy.start(job_conf)
    return galaxy


def test_the_database_is_read_incrementally_and_late_finishers_are_caught(site, own_galaxy, tmp_path):
    galaxy, tool = own_galaxy, own_galaxy.tool(MAPPER)
    slow, old, recent = (galaxy.submit(tool, input=galaxy.dataset(GB), mode="fast") for _ in range(3))
    for job, days_ago in ((old, 9), (recent, 3)):
        job.finish(runtime_seconds=60)
        job.row.update_time = datetime.now() - timedelta(days=days_ago)
        galaxy.save(job.row)
    before = (tmp_path / "database/universe.sqlite").read_bytes()
    assert "2 new jobs, 0 already known" in site.run("import", galaxy.database_url).stdout
    assert (tmp_path / "database/universe.sqlite").read_bytes() == before

    slow.finish(runtime_seconds=900_000)
    (tmp_path / "config").mkdir()
    (tmp_path / "config/galaxy.yml").write_text("galaxy: {brand: test}")
    assert "1 new jobs, 0 already known" in site.run("import", tmp_path / "config/galaxy.yml").stdout
    assert [run.metrics["runtime_seconds"] for run in stored(site)] == [900_000, 60, 60]


def test_the_history_is_private_and_holds_no_token(site):
    params = {"private_token": "pulsar-secret", "submit_native_specification": "--time=2:00:00"}
    site.run("import", site.write([record(1, destination_params=params)]))
    path = site.data_dir / "history.sqlite"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert b"pulsar-secret" not in path.read_bytes()
    assert stored(site)[0].requested == {"walltime": 7200}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://galaxy:hunter2@/galaxy?host={directory}",
        "postgresql:///galaxy?host={directory}&password=hunter2",
        "postgresql://galaxy:a@hunter2@/galaxy?host={directory}",
        "mysql://galaxy:hunter2@/galaxy",
    ],
)
def test_a_database_password_never_reaches_a_message(site, url):
    result = site.run("import", url.format(directory=site.directory), exit_code=1)
    assert result.stderr.startswith("Error: ")
    assert "hunter2" not in result.output
