"""Job records from JSON Lines and from tables with a header, plain or gzipped."""

import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import orjson

from galaxy_rf_destinations.errors import InputError
from galaxy_rf_destinations.history.records import METRICS, Record

T = TypeVar("T")
Row = tuple[int, Record | InputError]  # with its line number

MAX_RECORD_CHARACTERS = 16 * 2**20
_MAX_TITLE_LINES = 30
_SEPARATORS = ",\t;|"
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
_NULLS = frozenset({"", "null", "\\n", "na", "n/a", "#n/a", "nan"})
_PSQL_DECORATION = re.compile(r"[-+]+|\(\d+ rows?\)")


def read_file(path: Path, convert: Callable[[Record], T], on_bad_row: Callable[[str], None]) -> Iterator[T]:
    """Each good record of the file, converted. A bad one is reported with its line, and reading goes on."""
    opener: Callable[..., IO[str]] = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            for line, record in _rows(_bounded_lines(file)):
                try:
                    if isinstance(record, InputError):
                        raise record
                    converted = convert(record)
                except InputError as error:
                    on_bad_row(f"{path}, line {line}: {error}")
                else:
                    yield converted
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8, or end its name in .gz if gzipped") from None
    except (OSError, EOFError, zlib.error, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _bounded_lines(file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARACTERS), ""), 1):
        if len(line) == MAX_RECORD_CHARACTERS:
            raise InputError(f"line {number} is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters")
        yield line


def _rows(lines: Iterator[str]) -> Iterator[Row]:
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    above: list[tuple[int, str]] = []
    for number, line in itertools.islice(filled, _MAX_TITLE_LINES):
        if line.lstrip().startswith(("{", "[")):
            return _json_rows(itertools.chain(above, [(number, line)], filled))
        for separator in _SEPARATORS:
            header = [_column(cell) for cell in line.split(separator)]
            if "id" in header and "tool_id" in header:
                return _table_rows(line, lines, separator, number)
        above.append((number, line))
    if above:
        raise InputError(
            "neither JSON Lines nor a table with a header that names id and tool_id "
            "(gxadmin's csvquery and tsvquery print no header: add one, or use its query or jsonquery)"
        )
    return iter(())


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


def _table_rows(header_line: str, lines: Iterator[str], separator: str, header_number: int) -> Iterator[Row]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    # psql's aligned tables are not quoted, though their cells can hold quotes.
    quoting: Any = csv.QUOTE_NONE if " | " in header_line else csv.QUOTE_MINIMAL
    reader = csv.reader(
        itertools.chain([header_line], lines), delimiter=separator, quoting=quoting, skipinitialspace=True
    )
    number = header_number
    try:
        header = [_column(cell) for cell in next(reader)]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"line {number}: the column {repeated[0]} appears twice; keep one")
        number += 1
        for cells in reader:
            start, number = number, header_number + reader.line_num
            cells = [cell.strip() for cell in cells]
            if not any(cells) or (len(cells) == 1 and _PSQL_DECORATION.fullmatch(cells[0])):
                continue
            if cells[0].lower() != header[0] or [_column(cell) for cell in cells] != header:  # files joined by cat
                yield start, _table_record(header, cells)
    except csv.Error as error:
        raise InputError(f"line {number}: {error}") from None


def _table_record(header: list[str], cells: list[str]) -> Record | InputError:
    if any(cells[len(header) :]) or any(header[len(cells) :]):
        return InputError(f"{len(cells)} cells under a header of {len(header)}; look for a stray separator or quote")
    pairs = zip(header, cells, strict=False)
    return _nest({name: cell for name, cell in pairs if cell.lower() not in _NULLS})


def _column(cell: str) -> str:
    name = cell.strip().strip('"').strip()
    if name.lower().startswith("parameters."):
        return "parameters." + name.partition(".")[2]
    name = re.sub(r"[\s-]+", "_", name.lower()).removeprefix("metrics.")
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
