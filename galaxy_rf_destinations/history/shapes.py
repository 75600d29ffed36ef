"""Job records as other programs write them (flat tables, gxadmin, Galaxy's API), put into our shape."""

import re
from typing import Any

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.units import MIB
from galaxy_rf_destinations.history.galaxy_tables import decode_parameters
from galaxy_rf_destinations.history.records import METRICS, MOST_INPUTS, Record
from galaxy_rf_destinations.history.text_files import plain_name

FIELDS = frozenset(
    {
        *("id", "tool_id", "tool_version", "state", "create_time", "update_time", "user", "destination_id", "info"),
        *("destination_params", "parameters", "inputs", "metrics", "dynamic_tool_id", "copied_from_job_id", "imported"),
        *("job_runner_external_id", "job_runner_name"),
    }
)
INPUT_COLUMNS = frozenset({"input_size", "input_count", "input_extension", "input_name"})
# The names in Galaxy's own tables, in its API and in gxadmin's queries.
_ALIASES = {
    "job_id": "id",
    "user_id": "user",
    "external_id": "job_runner_external_id",
    "slots": "galaxy_slots",
    "memory_bytes": "memory.max_usage_in_bytes",
    "total_filesize": "input_size",
    "num_files": "input_count",
}
_IN_MEGABYTES = {"total_input_size_mb": "input_size", "memory_used_mb": "memory.max_usage_in_bytes"}
_OF_THE_API = ("job_metrics", "params")
_UNDERSTOOD = frozenset({*FIELDS, *INPUT_COLUMNS, *METRICS, *_IN_MEGABYTES, *_OF_THE_API})
NUMERIC_COLUMNS = frozenset({"input_size", "input_count", *METRICS, *_IN_MEGABYTES})
# For toolId, Tool ID and the like.
_SQUASHED = {re.sub(r"[._]", "", name): name for name in (*_UNDERSTOOD, *_ALIASES)}


def column_name(cell: str) -> str:
    name = cell.strip().strip('"').strip()
    if name.lower().startswith("parameters."):
        return "parameters." + name.partition(".")[2]
    name = plain_name(name).removeprefix("metrics.")
    name = _SQUASHED.get(re.sub(r"[._]", "", name), name)
    return _ALIASES.get(name, name)


def is_understood(column: str) -> bool:
    return column in _UNDERSTOOD or column.startswith("parameters.")


def in_our_shape(flat: dict[str, Any]) -> Record:
    """Moves each column that stands for a metric, a parameter or an input to its place in a record."""
    for name, our_name in _IN_MEGABYTES.items():
        if flat.get(name) is not None:
            flat[our_name] = _number(flat[name], name) * MIB
    record = {name: value for name, value in flat.items() if name in FIELDS}
    metrics = {name: value for name, value in flat.items() if name in METRICS} | _api_metrics(flat.get("job_metrics"))
    parameters = {name.partition(".")[2]: value for name, value in flat.items() if name.startswith("parameters.")}
    if isinstance(params := flat.get("params"), dict):
        as_json = {name: value for name, value in params.items() if isinstance(value, str)}
        parameters |= params | decode_parameters(as_json.items())
    for key, values in (("metrics", metrics), ("parameters", parameters)):
        if values and isinstance(record.get(key) or {}, dict):
            record[key] = (record.get(key) or {}) | values
        elif values:
            raise InputError(f"it has both a {key} column and columns for single {key}; keep one kind")
    if isinstance(inputs := record.get("inputs"), dict):  # the API's, which has no sizes
        record["inputs"] = [{"name": name} for name, dataset in inputs.items() if dataset]
    elif "inputs" not in record and not INPUT_COLUMNS.isdisjoint(flat):
        record["inputs"] = _inputs(flat)
    return record


def _api_metrics(metrics: Any) -> dict[str, Any]:
    if not isinstance(metrics, list):
        return {}
    named = (one for one in metrics if isinstance(one, dict) and isinstance(one.get("name"), str))
    # An unlimited memory.max is the text "max".
    return {
        one["name"]: one.get("raw_value") for one in named if one["name"] in METRICS and one.get("raw_value") != "max"
    }


def _inputs(flat: dict[str, Any]) -> list[dict[str, Any]]:
    """The total size, shared evenly. The third stands for all the rest."""
    count = int(_number(flat.get("input_count", 1) or 0, "input_count"))
    if not 0 <= count <= MOST_INPUTS:
        raise InputError(f"input_count is {count}, and must be from 0 to a million")
    total = None if flat.get("input_size") is None else int(_number(flat["input_size"], "input_size"))
    name, whole = str(flat.get("input_name") or "input"), {"extension": flat.get("input_extension"), "size": total}
    if count == 1:
        return [whole | {"name": name}]
    inputs = [whole | {"name": f"{name}{n}", "copies": count - 2 if n == 3 else 1} for n in range(1, min(count, 3) + 1)]
    if total and inputs:
        share, rest = divmod(total, count)
        return [inputs[0] | {"size": share + rest}, *(item | {"size": share} for item in inputs[1:])]
    return inputs


def _number(value: Any, column: str) -> float:
    try:
        if abs(number := float(value)) < 1e20:
            return number
    except (ValueError, TypeError):
        pass
    raise InputError(f"{column} is {value!r:.40}; write a plain number, with no unit or separators")
