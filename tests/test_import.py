import gzip
import json
import os
import resource
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from sites import GB, MAPPER, record

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.galaxy.live_job import read_live_job
from galaxy_rf_destinations.history import paging
from galaxy_rf_destinations.history.database import database_url
from galaxy_rf_destinations.history.labels import measure
from galaxy_rf_destinations.models.features import INPUT_COUNT, read_features

ROWS = [
    "id,tool_id,state,create_time,input_size,runtime_seconds,parameters.mode",
    "1,bwa,ok,2025-01-31 16:40:25,1000,60,fast",
    "2,bwa,ok,2025-02-13 08:00:00,2000,90,café",
]
CLEAN = "\n".join(ROWS) + "\n"


def import_bytes(site, data, name="jobs.csv", exit_code=0):
    (site.directory / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return site.run("import", site.directory / name, exit_code=exit_code)


def test_a_table_is_read_into_jobs(site):
    import_bytes(site, CLEAN)
    first, second = site.stored()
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
    runs = site.stored()
    (site.data_dir / "history.sqlite").unlink()
    import_bytes(site, CLEAN)
    assert runs == site.stored()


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
    assert [run.job.id for run in site.stored()] == [1, 2]


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (CLEAN.encode("latin-1"), "jobs.csv", "not UTF-8"),
        ("\n".join(ROWS[1:]), "jobs.csv", "gxadmin"),
        (json.dumps([record(1)], indent=1)[:-20], "jobs.json", "not valid JSON"),
        (CLEAN.replace("fast", '"5 inch'), "jobs.csv", "line 2: "),
        ("id,tool_id,state,runtime,memory\n1,bwa,ok,205,6\n", "jobs.csv", "memory, runtime. Use runtime_seconds"),
        ("id,tool_id,state\n1,bwa,ok\n", "jobs.csv", "none of 1 jobs has any usage"),
        (gzip.compress(CLEAN.encode())[:-20], "jobs.csv.gz", "ended before"),
    ],
)
def test_an_unreadable_file_gets_a_message_with_the_cause(site, data, name, cause):
    assert cause in import_bytes(site, data, name, exit_code=1).stderr


def test_importing_again_never_duplicates_a_job(site):
    site.run("import", site.write(map(record, range(10))))
    assert "5 new jobs, 5 already known" in site.run("import", site.write(map(record, range(5, 15)))).stdout
    assert len(site.stored()) == 15


def test_metrics_that_galaxy_has_since_pruned_are_kept(site):
    site.run("import", site.write([record(1, peak=GB)]), site.write([record(1) | {"metrics": {}}], "pruned.jsonl"))
    assert site.stored()[0].metrics["memory.peak"] == GB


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
    assert [run.metrics["runtime_seconds"] for run in site.stored()] == [900_000, 60, 60]


def test_the_history_is_private_and_holds_no_token(site):
    params = {"private_token": "pulsar-secret", "submit_native_specification": "--time=2:00:00"}
    site.run("import", site.write([record(1, destination_params=params)]))
    path = site.data_dir / "history.sqlite"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert b"pulsar-secret" not in path.read_bytes()
    assert site.stored()[0].requested == {"walltime": 7200}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://galaxy:hunter2@/galaxy?host={directory}",
        "postgresql:///galaxy?host={directory}&password=hunter2",
        "postgresql://galaxy:a@hunter2@/galaxy?host={directory}",
        "mysql://galaxy:hunter2@/galaxy",
        "postgresql://galaxy:a@hunter2?w@/galaxy",
        "postgresql://galaxy:a@hunter2/w@/galaxy",
        "postgresql:///galaxy;password=hunter2?host={directory}",
        "host={directory} password=hunter2",
        "galaxy:hunter2@/galaxy",
    ],
)
@pytest.mark.parametrize(
    "command",
    [("import",), ("explain", "7", "--database"), ("explain",), ("explain", "7"), ("forget", "--source")],
    ids=" ".join,
)
def test_a_database_password_never_reaches_a_message(site, url, command):
    result = site.run(*command, url.format(directory=site.directory), exit_code=None)
    assert "Error: " in result.stderr
    assert "hunter2" not in result.output


def test_decimal_commas_are_read_and_a_thousands_point_among_them_is_refused(site):
    result = site.import_text("id;tool_id;runtime_seconds\n1;bwa;205,5\n2;bwa;1.205\n3;bwa;1,2E+03\n", exit_code=1)
    assert "line 3: runtime_seconds is 1.205, which is ambiguous" in result.stderr
    assert sorted(run.metrics["runtime_seconds"] for run in site.stored()) == [205.5, 1200]


@pytest.mark.parametrize(
    "text", [json.dumps([record(1), record(2)], indent=2), f"[{json.dumps(record(1))},\n {json.dumps(record(2))}]"]
)
def test_a_json_array_is_read_whole(site, text):
    site.import_text(text)
    assert [run.job.id for run in site.stored()] == [1, 2]


def test_a_row_for_each_input_is_one_job(site):
    site.import_text("id,tool_id,input_size,runtime_seconds\n1,bwa,1000,205\n1,bwa,9000000000,205\n")
    assert [[item.size for item in run.job.inputs] for run in site.stored()] == [[1000, 9_000_000_000]]


def test_gxadmins_memory_query(site):
    site.import_text(
        " id | tool_id | input_count | total_input_size_mb | mean_input_size_mb | memory_used_mb\n"
        "----+----\n 31 | sorter | 2 | 70 | 35 | 1500\n(1 row)\n"
    )
    [run] = site.stored()
    assert (run.job.input_bytes(), measure(run).used) == (70 * 2**20, {"memory": 1500})


def test_a_job_from_galaxys_api_joins_the_same_job_from_its_database(site):
    created = "2026-03-01T10:00:00.123456"
    from_api = {
        **{"id": "f2db41e1fa331b3e", "tool_id": "tool", "state": "ok", "create_time": created},
        "params": {"mode": '"fast"'},
        "inputs": {"input": {"id": "f597429621d6eb2b", "src": "hda"}},
        "job_metrics": [{"name": "memory.peak", "raw_value": "3000.000"}, {"name": "memory.max", "raw_value": "max"}],
    }
    site.import_text(json.dumps(from_api))
    [run] = site.stored()
    assert (run.metrics, run.job.parameters, run.job.inputs[0].size) == ({"memory.peak": 3000}, {"mode": "fast"}, None)
    site.run("import", site.write([record(5, create_time=created)]))
    [run] = site.stored()
    assert (run.job.id, run.job.input_bytes(), run.metrics["memory.peak"]) == (5, GB, 3000)


def import_in_little_memory(site, path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1_500_000 * 1024,) * 2)

    command = [sys.executable, "-c", "from galaxy_rf_destinations.cli import main; main()", "import", path]
    subprocess.run([*command, "--config", site.config_file], preexec_fn=limit, check=True)


def test_a_million_inputs_take_little_memory(site):
    rows = "".join(f"{number},bwa,1500000,1000000,5\n" for number in range(30))
    (path := site.directory / "many.csv").write_text("id,tool_id,input_size,input_count,runtime_seconds\n" + rows)
    import_in_little_memory(site, path)
    job = site.stored()[0].job
    assert (read_features(job)[INPUT_COUNT], job.input_bytes()) == (10**6, 1_500_000)


def test_huge_lines_take_little_memory(site):
    line = json.dumps(record(1, parameters={"text": "a" * 8 * 2**20})).replace('"id": 1', '"id": %d') + "\n"
    with gzip.open(path := site.directory / "huge.jsonl.gz", "wt", compresslevel=1) as file:
        file.writelines(line % number for number in range(200))
    import_in_little_memory(site, path)
    assert [run.job.parameters for run in site.stored()] == [{"text": "a" * 256}] * 200


def finished_jobs(galaxy, days):
    for day in days:
        job = galaxy.submit(galaxy.tool(MAPPER), input=galaxy.dataset(GB), mode="fast")
        job.finish(runtime_seconds=60)
        job.row.create_time = job.row.update_time = datetime(2025, 1, day)
        galaxy.save(job.row)


def test_since_leaves_older_jobs_for_a_later_import(site, own_galaxy, monkeypatch):
    monkeypatch.setattr(paging, "PAGE", 2)
    finished_jobs(own_galaxy, range(1, 10))
    assert "3 new jobs" in site.run("import", own_galaxy.database_url, "--since", "2025-01-07").stdout
    assert "6 new jobs" in site.run("import", own_galaxy.database_url).stdout
    assert len(site.stored()) == 9


def test_another_database_under_the_same_name_is_read(site, own_galaxy):
    finished_jobs(own_galaxy, (20, 21))
    site.run("import", own_galaxy.database_url)
    with closing(sqlite3.connect(own_galaxy.database_url.removeprefix("sqlite:///"))) as database, database:
        database.execute("UPDATE job SET create_time = '2024-05-01 00:00:00', update_time = '2024-05-01 00:00:00'")
    assert "2 new jobs" in site.run("import", own_galaxy.database_url).stdout


def test_a_forgotten_job_does_not_come_back_from_the_database(site, own_galaxy):
    finished_jobs(own_galaxy, (20, 21))
    site.run("import", own_galaxy.database_url)
    site.run("forget", "--since", "2025-01-21")
    site.run("import", own_galaxy.database_url)
    assert len(site.stored()) == 1


def test_galaxys_override_of_the_database_is_honoured(site, own_galaxy, monkeypatch):
    finished_jobs(own_galaxy, (20,))
    (settings := site.directory / "galaxy.yml").write_text("galaxy: {database_connection: 'sqlite:///absent'}")
    monkeypatch.setenv("GALAXY_CONFIG_DATABASE_CONNECTION", own_galaxy.database_url)
    site.run("import", settings, exit_code=1)
    monkeypatch.setenv("GALAXY_CONFIG_OVERRIDE_DATABASE_CONNECTION", own_galaxy.database_url)
    assert "1 new jobs" in site.run("import", settings).stdout


def test_extra_files_count_in_the_history_and_in_a_live_job(site, own_galaxy):
    index = own_galaxy.dataset(300)
    index.dataset.total_size = 40 * GB
    own_galaxy.save(index.dataset)
    job = own_galaxy.submit(own_galaxy.tool(MAPPER), input=index, mode="fast")
    loaded = read_live_job(job.row)
    own_galaxy.session.expire(job.row)
    assert loaded.input_bytes() == read_live_job(job.row).input_bytes() == 40 * GB
    job.finish(runtime_seconds=60)
    site.run("import", own_galaxy.database_url)
    assert site.stored()[0].job.input_bytes() == 40 * GB


def test_a_history_of_another_account_says_whose_it_is(site, mocker):
    site.import_text(CLEAN)
    mocker.patch.object(os, "access", lambda path, *_, **__: not str(path).endswith("history.sqlite"))
    assert "who imported it" in site.run("train", exit_code=1).stderr


def test_jobs_imported_under_the_wrong_server_can_be_forgotten_and_imported_again(site, own_galaxy):
    finished_jobs(own_galaxy, (20, 21))
    site.run("import", own_galaxy.database_url, "--server", "typo")
    site.run("forget", "--server", "typo")
    assert "2 new jobs" in site.run("import", own_galaxy.database_url).stdout


def test_a_column_that_is_not_used_is_only_named(site):
    assert "not used: exit_code" in site.import_text("id,tool_id,state,input_size,exit_code\n1,bwa,ok,5,0").stdout


def test_a_password_in_the_options_never_becomes_the_host():
    with pytest.raises(InputError, match="malformed"):
        database_url("postgresql://db:5432/galaxy?user=g&password=a@hunter2")


@pytest.mark.parametrize("odd", ['"id": 99999999999999999999999, "tool_id": "a"', '"id": 1, "tool_id": "a\\ud800"'])
def test_what_cannot_be_stored_is_a_bad_line_in_an_array_too(site, odd):
    assert "line 2" in site.import_text(f"[\n{{{odd}}}\n]", exit_code=1).stderr


def test_endless_rows_of_one_job_are_refused(site):
    rows = "id,tool_id,input_size,runtime_seconds\n" + "1,bwa,1000,5\n" * 100_001
    assert "more than 100,000 rows" in site.import_text(rows, exit_code=1).stderr
