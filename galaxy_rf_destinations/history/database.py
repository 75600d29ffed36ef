"""Job records from Galaxy's database: read-only, a page at a time, and only what has changed since last time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson
from sqlalchemy import URL, ColumnElement, Connection, NullPool, bindparam, create_engine, func, make_url, select
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from galaxy_rf_destinations.config import read_yaml
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Run
from galaxy_rf_destinations.core.units import HOUR
from galaxy_rf_destinations.history import galaxy_tables as galaxy
from galaxy_rf_destinations.history.records import METRICS, Record, read_run
from galaxy_rf_destinations.history.store import FINISHED_STATES, History

PAGE = 2000
# Transactions commit out of order, and the handlers' clocks differ.
OVERLAP_SECONDS = 6 * HOUR


def read_galaxy_settings(path: Path) -> dict[str, Any]:
    document = read_yaml(path)
    settings = document.get("galaxy") if isinstance(document, dict) else None
    if not isinstance(settings, dict):
        raise InputError(f"{path} has no galaxy: section, so it is not a galaxy.yml")
    return settings | {"gravity": document.get("gravity")}


def database_url(source: str) -> URL:
    """From a URL, or from the path of a galaxy.yml."""
    if "://" not in source:
        path = Path(source)
        settings = read_galaxy_settings(path)
        root = path.absolute().parent.parent  # Galaxy's own layout: config/galaxy.yml beside database/
        default = root / str(settings.get("data_dir") or "database") / "universe.sqlite"
        url = _parse(str(settings.get("database_connection") or f"sqlite:///{default}"))
        return url.set(database=str(root / str(url.database))) if url.get_backend_name() == "sqlite" else url
    return _parse(source)


def _parse(text: str) -> URL:
    try:
        url = make_url(text.replace("postgres://", "postgresql://", 1))
    except (ArgumentError, ValueError):
        raise InputError("the database URL is malformed; write postgresql://USER:PASSWORD@HOST/NAME") from None
    if url.get_backend_name() not in ("postgresql", "sqlite"):
        raise InputError(f"Galaxy runs on PostgreSQL or SQLite, not on {url.get_backend_name()}")
    if "@" in (url.host or "") + ("" if url.get_backend_name() == "sqlite" else url.database or ""):
        raise InputError("the database URL has a stray @; in a password, write it as %40")
    # Name the driver that Galaxy and our extra install, as SQLAlchemy's default differs by release.
    return url.set(drivername="postgresql+psycopg2") if url.drivername == "postgresql" else url


def public_name(url: URL) -> str:
    """The URL without its user, password or query, which can hold a password too."""
    place = url.host or url.query.get("host") or ""
    return f"{url.get_backend_name()}://{place}{f':{url.port}' if url.port else ''}/{url.database or ''}"


@contextmanager
def connect(url: URL) -> Iterator[Connection]:
    name = public_name(url)
    if url.get_backend_name() == "sqlite":
        url = url.set(database=f"file:{quote(url.database or '')}", query={"mode": "ro", "uri": "true"})
    try:
        engine = create_engine(url, poolclass=NullPool, execution_options={"postgresql_readonly": True})
        with engine.connect() as connection:
            yield connection
    except ImportError as error:
        raise InputError(f"{name}: {error}; install this package with its postgresql extra") from None
    except SQLAlchemyError as error:
        raise InputError(f"{name}: {str(getattr(error, 'orig', error)).strip().splitlines()[0]}") from None


@contextmanager
def new_runs(url: URL, history: History, on_bad_row: Callable[[str], None]) -> Iterator[Iterator[Run]]:
    """The jobs that have ended since the history last read this database. Its place moves on if the block succeeds."""
    name = public_name(url)
    with connect(url) as connection:
        newest = connection.scalar(select(func.max(galaxy.job.c.update_time)))
        wanted = [galaxy.job.c.state.in_(FINISHED_STATES), galaxy.job.c.tool_id.is_not(None)]
        # A job that finishes late has a late update_time, whatever its id.
        if (read_until := history.read_until(name)) is not None:
            since = datetime.fromtimestamp(read_until - OVERLAP_SECONDS, timezone.utc).replace(tzinfo=None)
            wanted.append(galaxy.job.c.update_time >= since)

        def runs() -> Iterator[Run]:
            for record in job_records(connection, *wanted):
                try:
                    yield read_run(record)
                except InputError as error:
                    on_bad_row(f"{name}, job {record['id']}: {error}")

        yield runs()
    if newest is not None:
        # One job stamped in the future must not hide all that follow it.
        history.mark_read(name, min(newest.replace(tzinfo=timezone.utc), datetime.now(timezone.utc)).timestamp())


def find_run(url: URL, job_id: str) -> Run | None:
    if not job_id.isdecimal() or len(job_id) > 9:
        return None
    with connect(url) as connection:
        return next(map(read_run, job_records(connection, galaxy.job.c.id == int(job_id))), None)


def job_records(connection: Connection, *wanted: ColumnElement[bool]) -> Iterator[Record]:
    job, parameter, metric = galaxy.job, galaxy.parameter, galaxy.metric
    ids: Any = bindparam("ids", expanding=True)
    children = (
        select(parameter).where(parameter.c.job_id.in_(ids)),
        galaxy.INPUTS,
        select(metric.c.job_id, metric.c.metric_name, metric.c.metric_value)
        .where(metric.c.job_id.in_(ids), metric.c.metric_name.in_(METRICS))
        .order_by(metric.c.id),
    )
    page = select(job).where(*wanted).order_by(job.c.id).limit(PAGE)
    last_id = -1
    while rows := connection.execute(page.where(job.c.id > last_id)).all():
        last_id, columns = rows[-1].id, rows[0]._fields
        page_ids = {"ids": [row[0] for row in rows]}
        parameters, inputs, metrics = (_by_job(connection.execute(query, page_ids).all()) for query in children)
        connection.rollback()  # no transaction stays open on Galaxy's database
        for row in rows:
            record = dict(zip(columns, row, strict=True))
            job_id = record["id"]
            yield record | {
                "user": record["user_id"],
                "info": f"{record['info']} {_json_column(record['job_messages'])}",
                "destination_params": _json_column(record["destination_params"]),
                "parameters": galaxy.decode_parameters(parameters[job_id]),
                "inputs": [{"name": name, "extension": kind, "size": size} for name, kind, size in inputs[job_id]],
                "metrics": dict(metrics[job_id]),
            }


def _by_job(rows: Any) -> defaultdict[int, list[Any]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row[0]].append(row[1:])
    return grouped


def _json_column(value: Any) -> Any:
    """JSON bytes, which a dump and restore can leave as hex text. Ancient values are pickles, and count as absent."""
    try:
        if isinstance(value, str) and value.startswith("\\x"):
            value = bytes.fromhex(value[2:])
        return value and orjson.loads(value if isinstance(value, str) else bytes(value))
    except ValueError:
        return None
