"""Job records from JSON and from tables with a header, plain or gzipped."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import orjson

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.history import shapes
from galaxy_rf_destinations.history.records import Record
from galaxy_rf_destinations.history.text_files import MAX_LINE_CHARACTERS, TableRow, open_lines, peek, read_table

T = TypeVar("T")
Row = tuple[int, Any]  # a line's number, and what starts there: a record, or an InputError

_BETWEEN_ITEMS = re.compile(r"[\s,\[\]]*")
_MOST_IGNORED_NAMES = 50
_MOST_ROWS_OF_A_JOB = 100_000


def read_file(path: Path, convert: Callable[[Record], T], on_bad_row: Callable[[str], None]) -> Iterator[T]:
    """Each good record of the file, converted. A bad one is reported with its line, and reading goes on."""
    with open_lines(path) as lines:
        yield from read_records(lines, convert, lambda problem: on_bad_row(f"{path}, {problem}"), ignored=set())


def read_records(
    lines: Iterator[str], convert: Callable[[Record], T], on_bad_row: Callable[[str], None], ignored: set[str]
) -> Iterator[T]:
    """The names of the columns that are not understood are added to `ignored`."""
    for line, record in _rows(lines, ignored):
        try:
            if isinstance(record, InputError):
                raise record
            converted = convert(record)
        except InputError as error:
            on_bad_row(f"line {line}: {error}")
        else:
            yield converted


def _rows(lines: Iterator[str], ignored: set[str]) -> Iterator[Row]:
    top, lines = peek(lines)
    above_json = list(itertools.takewhile(lambda line: not line.lstrip().startswith(("{", "[")), top))
    if not "".join(top).strip() or (above_json != top and not _table(iter(above_json))):
        return (_from_json(row, ignored) for row in _json_values(enumerate(lines, 1)))
    table = _table(lines)
    if table is None:
        raise InputError(
            "neither JSON, nor a table with a header that names id and tool_id, nor sacct's output with its header "
            "(gxadmin's csvquery and tsvquery print no header: add one, or use its query or jsonquery)"
        )
    return _one_for_each_job(_shaped(row, ignored) for row in table)


def _table(lines: Iterator[str]) -> Iterator[TableRow] | None:
    def is_header(columns: list[str]) -> bool:
        return "id" in columns and "tool_id" in columns

    return read_table(lines, is_header, shapes.column_name, shapes.NUMERIC_COLUMNS)


def _json_values(lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
    """JSON Lines, or from its first line that is not whole, an array or objects spread over lines."""
    has_whole_line = False
    for number, line in lines:
        if line.isspace():
            continue
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            if not has_whole_line and (line.lstrip().startswith("[") or line.strip() == "{"):
                yield from _spread_values(itertools.chain([(number, line)], lines))
                return
            yield number, InputError(f"not valid JSON: {error.msg}")
            continue
        has_whole_line = True
        for item in value if isinstance(value, list) else (value,):
            yield number, item


def _spread_values(lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
    decoder, parts, size, start = json.JSONDecoder(), list[str](), 0, 0
    tried_at = 0  # the size at which the text last proved to be no whole value yet
    for number, line in itertools.chain(lines, [(0, "")]):
        start = start if parts else number
        parts.append(line)
        size += len(line)
        if line and ("}" not in line or size < 1.5 * tried_at):
            continue
        text, place = "".join(parts), 0
        while (place := _BETWEEN_ITEMS.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            try:
                _, end = decoder.raw_decode(text, place)
                value = orjson.loads(text[place:end])  # so that it is read as a line would be, and can be stored
            except (ValueError, RecursionError) as error:
                if not line or size > MAX_LINE_CHARACTERS:
                    where = start + text.count("\n", 0, getattr(error, "pos", place))
                    raise InputError(f"line {where}: not valid JSON: {getattr(error, 'msg', error)}") from None
                break
            yield start + text.count("\n", 0, place), value
            place = end
        start += text.count("\n", 0, place)
        parts = [text[place:]] if place < len(text) else []
        size = tried_at = len(text) - place


def _from_json(row: Row, ignored: set[str]) -> Row:
    number, item = row
    if isinstance(item, InputError):
        return row
    if not isinstance(item, dict):
        return number, InputError("expected a JSON object")
    if shapes.FIELDS.issuperset(item) and type(item.get("inputs")) is not dict:
        return row
    return _shaped((number, {shapes.column_name(key): value for key, value in item.items()}), ignored)


def _shaped(row: TableRow, ignored: set[str]) -> Row:
    number, flat = row
    if isinstance(flat, InputError):
        return row
    if len(ignored) < _MOST_IGNORED_NAMES:
        ignored.update(name[:40] for name in flat if name and not shapes.is_understood(name))
    try:
        return number, shapes.in_our_shape(flat)
    except InputError as error:
        return number, error


def _one_for_each_job(rows: Iterator[Row]) -> Iterator[Row]:
    """A query that joins a job to its inputs gives a row for each input."""

    def all_but_the_inputs(row: Row) -> Any:
        number, record = row
        has_one_input = isinstance(record, dict) and type(record.get("inputs")) is list and len(record["inputs"]) == 1
        return record | {"inputs": None} if has_one_input else number

    for _, group in itertools.groupby(rows, all_but_the_inputs):
        (number, record), *rest = itertools.islice(group, _MOST_ROWS_OF_A_JOB + 1)
        if len(rest) == _MOST_ROWS_OF_A_JOB:
            yield number, InputError(f"the job has more than {_MOST_ROWS_OF_A_JOB:,} rows; use input_count")
            continue
        others = [other["inputs"][0] for _, other in rest]
        if any(other != record["inputs"][0] for other in others):  # or it is one row, repeated
            inputs = [record["inputs"][0], *others]
            if len({item["name"] for item in inputs}) < len(inputs):
                inputs = [item | {"name": f"{item['name']}{place}"} for place, item in enumerate(inputs, 1)]
            record["inputs"] = inputs
        yield number, record
