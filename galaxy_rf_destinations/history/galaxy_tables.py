"""Galaxy's tables, by the columns that 24.2 to 26.1 share. The importer and the handler both read through these."""

from collections.abc import Iterable
from typing import Any

import orjson
from sqlalchemy import CompoundSelect, DateTime, bindparam, case, column, func, select, table, union_all


def _table(name: str, columns: str, *typed: Any) -> Any:
    return table(name, *map(column, columns.split()), *typed)


job = _table(
    "job",
    "id tool_id tool_version state info user_id destination_id destination_params job_messages "
    "copied_from_job_id imported dynamic_tool_id job_runner_name job_runner_external_id",
    column("create_time", DateTime),
    column("update_time", DateTime),
)
parameter = _table("job_parameter", "job_id name value")
metric = _table("job_metric_numeric", "id job_id metric_name metric_value")
_dataset = _table("dataset", "id file_size total_size")
# total_size counts the extra files too, which are all that there is to a BLAST database or a directory.
_size = case(
    (_dataset.c.total_size > func.coalesce(_dataset.c.file_size, 0), _dataset.c.total_size), else_=_dataset.c.file_size
)


def _inputs(link_table: str, link_column: str, holder_table: str) -> Any:
    link, holder = _table(link_table, f"job_id name {link_column}"), _table(holder_table, "id dataset_id extension")
    # Inner joins drop unset optional inputs. Collection members are already among these rows.
    return (
        select(link.c.job_id, link.c.name, holder.c.extension, _size)
        .join_from(link, holder, holder.c.id == link.c[link_column])
        .join(_dataset, _dataset.c.id == holder.c.dataset_id)
        .where(link.c.job_id.in_(bindparam("ids", expanding=True)))
    )


INPUTS: CompoundSelect[Any] = union_all(
    _inputs("job_to_input_dataset", "dataset_id", "history_dataset_association"),
    _inputs("job_to_input_library_dataset", "ldda_id", "library_dataset_dataset_association"),
)


def decode_parameters(rows: Iterable[tuple[str, str | None]]) -> dict[str, Any]:
    """job_parameter holds JSON, but some tools and old releases stored bare text."""
    parameters = {}
    for name, value in rows:
        try:
            parameters[name or ""] = None if value is None else orjson.loads(value)
        except orjson.JSONDecodeError:
            parameters[name or ""] = value
    return parameters
