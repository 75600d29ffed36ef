"""Job records from JSON Lines and from tables with a header, plain or gzipped."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import orjson

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.history.records import METRICS, Record
from galaxy_rf_destinations.history.text_files import MAX_TITLE_LINES, open_lines, plain_name, read_table

T = TypeVar("T")
Row = tuple[int, Record | InputError]  # with its line number

# The names in Galaxy's own tables and in gxadmin's queries.
_ALIASES = {
    "job_id": "id",
    "user_id": "user",
    "slots": "galaxy_slots",
    "memory_bytes": "memory.max_usage_in_bytes",
    "total_filesize": "input_size",
    "num_files": "input_count",
}
_FIELDS = {
    *("id", "tool_id", "tool_version", "state", "create_time", "update_time", "user", "destination_id", "info"),
    *("destination_params", "parameters", "inputs", "metrics", "dynamic_tool_id", "copied_from_job_id", "imported"),
    *("input_size", "input_count", "input_extension"),
}


def read_file(path: Path, convert: Callable[[Record], T], on_bad_row: Callable[[str], None]) -> Iterator[T]:
    """Each good record of the file, converted. A bad one is reported with its line, and reading goes on."""
    with open_lines(path) as lines:
        for line, record in _rows(lines):
            try:
                if isinstance(record, InputError):
                    raise record
                converted = convert(record)
            except InputError as error:
                on_bad_row(f"{path}, line {line}: {error}")
            else:
                yield converted


def _rows(lines: Iterator[str]) -> Iterator[Row]:
    top = list(itertools.islice(lines, MAX_TITLE_LINES))
    lines = itertools.chain(top, lines)
    above_json = list(itertools.takewhile(lambda line: not line.lstrip().startswith(("{", "[")), top))
    if not "".join(top).strip() or (above_json != top and not read_table(iter(above_json), _is_header, _column)):
        return _json_rows((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    table = read_table(lines, _is_header, _column)
    if table is None:
        raise InputError(
            "neither JSON Lines nor a table with a header that names id and tool_id "
            "(gxadmin's csvquery and tsvquery print no header: add one, or use its query or jsonquery)"
        )
    return ((number, row if isinstance(row, InputError) else _nest(row)) for number, row in table)


def _is_header(columns: list[str]) -> bool:
    return "id" in columns and "tool_id" in columns


def _json_rows(lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
    for number, line in lines:
        if line.strip() in ("{", "["):
            raise InputError(f"line {number}: JSON spread over lines; write one job on each line, as jq -c does")
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            yield number, InputError(f"not valid JSON: {error.msg}")
            continue
        for item in value if isinstance(value, list) else (value,):
            if not isinstance(item, dict):
                yield number, InputError("expected a JSON object")
            elif _FIELDS.issuperset(item) and "input_size" not in item:
                yield number, item
            else:
                yield number, _nest({_column(key): value for key, value in item.items()})


def _column(cell: str) -> str:
    name = cell.strip().strip('"').strip()
    if name.lower().startswith("parameters."):
        return "parameters." + name.partition(".")[2]
    name = plain_name(name).removeprefix("metrics.")
    name = _SQUASHED.get(re.sub(r"[._]", "", name), name)
    return _ALIASES.get(name, name)


# For toolId, Tool ID and the like.
_SQUASHED = {re.sub(r"[._]", "", name): name for name in (*_FIELDS, *METRICS, *_ALIASES)}


def _nest(flat: dict[str, Any]) -> Record | InputError:
    """Moves the columns that stand for one metric, parameter or input to their place in a record."""
    record = {name: value for name, value in flat.items() if name in _FIELDS}
    metrics = {name: value for name, value in flat.items() if name in METRICS}
    parameters = {name.partition(".")[2]: value for name, value in flat.items() if name.startswith("parameters.")}
    for key, values in (("metrics", metrics), ("parameters", parameters)):
        if values and isinstance(record.get(key) or {}, dict):
            record[key] = (record.get(key) or {}) | values
        elif values:
            return InputError(f"it has both a {key} column and columns for single {key}; keep one kind")
    if "inputs" not in record and any(name.startswith("input_") for name in record):
        try:
            count = int(float(record.get("input_count") or 1))
            size = None if record.get("input_size") is None else float(record["input_size"]) / max(count, 1)
        except (ValueError, TypeError, OverflowError):
            return InputError("input_size and input_count must be plain numbers, with no unit or separators")
        if count > 10**6:
            return InputError(f"input_count is {count}, above the limit of a million")
        extension = record.get("input_extension")
        names = ["input"] if count == 1 else [f"input{number + 1}" for number in range(count)]
        record["inputs"] = [{"name": name, "extension": extension, "size": size} for name in names]
    return record
