"""Job records, written into Galaxy's own schema on a PostgreSQL server of our own. Starting that needs root."""

import csv
import io
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson
import psycopg2
from harness import Record

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/stack")]
from in_process_galaxy import Galaxy
from servers import PostgreSQL


def _tables(records: list[Record]) -> dict[str, list[tuple]]:
    tables, datasets = defaultdict(list), 0
    for job in records:
        fields = ("id", "tool_id", "tool_version", "state", "create_time", "update_time", "destination_id")
        tables[f"job ({', '.join(fields)})"].append(tuple(map(job.get, fields)))
        for name, value in job["parameters"].items():
            tables["job_parameter (job_id, name, value)"].append((job["id"], name, orjson.dumps(value).decode()))
        for metric in job["metrics"].items():
            tables["job_metric_numeric (job_id, metric_name, metric_value)"].append((job["id"], *metric))
        for item in job["inputs"]:
            datasets += 1
            tables["dataset (id, file_size)"].append((datasets, item["size"]))
            holder = (datasets, datasets, item["extension"], "unknown")
            tables["history_dataset_association (id, dataset_id, extension, validated_state)"].append(holder)
            tables["job_to_input_dataset (job_id, name, dataset_id)"].append((job["id"], item["name"], datasets))
    return tables


@contextmanager
def galaxy_database(records: list[Record]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        server = PostgreSQL(Path(scratch, "postgresql"))
        try:
            server.launch()
            url = server.new_database("galaxy")
            Galaxy(Path(scratch), url)
            with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
                cursor.execute("SET session_replication_role = replica")  # no triggers while loading
                for table, rows in _tables(records).items():
                    csv.writer(text := io.StringIO()).writerows(rows)
                    cursor.copy_expert(f"COPY {table} FROM STDIN CSV", io.StringIO(text.getvalue()))
            server.sql("galaxy", "ANALYZE")
            yield url
        finally:
            server.stop()
