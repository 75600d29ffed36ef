"""Galaxy's live job and tool, read without calling the object store or touching the handler's transaction."""

import math
from collections.abc import Iterable
from typing import Any

from sqlalchemy.orm import Session

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Input, Job, distinct_inputs
from galaxy_rf_destinations.core.resources import Amounts, Resource
from galaxy_rf_destinations.history import galaxy_tables
from galaxy_rf_destinations.history.records import read_job

MAX_PARAMETER_CHARACTERS = 16 * 2**20

_RUNS_ONCE = frozenset(
    {
        *("interactive", "manage_data", "export_history", "import_history", "set_metadata"),
        *("data_source", "data_source_async", "data_destination"),
    }
)
_MINIMUMS: dict[str, Resource] = {"cores_min": "cores", "ram_min": "memory"}


def read_live_job(job: Any) -> Job:
    raw = [(parameter.name, parameter.value) for parameter in job.parameters]
    if sum(len(value) for _, value in raw if value) > MAX_PARAMETER_CHARACTERS:
        raise InputError(f"a job's parameters are longer than {MAX_PARAMETER_CHARACTERS:,} characters")
    ours = read_job(
        {
            "id": job.id,
            "tool_id": job.tool_id,
            "tool_version": job.tool_version,
            "create_time": job.create_time,
            "user": job.user_id,
            "dynamic_tool_id": job.dynamic_tool_id,
            "parameters": galaxy_tables.decode_parameters(raw),
        }
    )
    ours.inputs = distinct_inputs(
        Input(name or "input", extension or None, None if size is None or (whole := int(size)) < 0 else whole)
        for name, extension, size in _input_rows(job)
    )
    return ours


def _input_rows(job: Any) -> Iterable[tuple[str | None, str | None, Any]]:
    if "input_datasets" in vars(job):  # already loaded
        return [
            (link.name, holder.extension, _larger(dataset.file_size, dataset.total_size))
            for link in (*job.input_datasets, *job.input_library_datasets)
            if (holder := link.dataset) is not None and (dataset := holder.dataset) is not None
        ]
    # One statement and no model objects, however large the collection.
    session: Any = Session.object_session(job)
    rows = session.connection().execute(galaxy_tables.INPUTS, {"ids": [job.id]}).all()
    return [row[1:] for row in rows]


def _larger(file_size: Any, total_size: Any) -> Any:
    return total_size if total_size and total_size > (file_size or 0) else file_size


def declared_minimums(tool: Any) -> Amounts:
    return {
        _MINIMUMS[requirement.resource_type]: math.ceil(requirement.get_value())
        for requirement in tool.resource_requirements or ()
        if requirement.resource_type in _MINIMUMS and not requirement.runtime_required
    }


def runs_once(tool: Any) -> bool:
    return tool.tool_type in _RUNS_ONCE
