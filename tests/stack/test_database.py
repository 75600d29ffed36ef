"""Importing from a real PostgreSQL that holds Galaxy's own schema."""

import pytest
from in_process_galaxy import Galaxy
from sqlalchemy import text

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.history import database


@pytest.fixture(scope="module")
def url(postgresql, tmp_path_factory):
    """With 50 finished jobs."""
    url = postgresql.new_database("history")
    Galaxy(tmp_path_factory.mktemp("galaxy"), url).app.model.engine.dispose()
    jobs = "select 'tool', 'ok', '2025-01-01', '2025-01-02' from generate_series(1, 50)"
    postgresql.sql("history", f"insert into job (tool_id, state, create_time, update_time) {jobs}")
    return url


def test_a_dropped_connection_loses_and_doubles_nothing(site, postgresql, url, mocker):
    read_run = database.read_run

    def drop_the_connection_at_job_15(record):
        if record["id"] == 15:
            postgresql.sql(
                "postgres", "select pg_terminate_backend(pid) from pg_stat_activity where datname = 'history'"
            )
        return read_run(record)

    mocker.patch.object(database, "PAGE", 10)
    mocker.patch.object(database, "read_run", drop_the_connection_at_job_15)
    assert site.run("import", url, exit_code=1).stderr.startswith("Error: postgresql://")
    mocker.stopall()
    assert "30 new jobs, 20 already known" in site.run("import", url).stdout


def test_our_connection_cannot_write(url):
    with pytest.raises(InputError, match="read-only"), database.connect(database.database_url(url)) as connection:
        connection.execute(text("delete from job"))
