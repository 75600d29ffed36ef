"""Lines and tables from text files as people save them, plain or gzipped."""

import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from galaxy_rf_destinations.core.errors import InputError

MAX_LINE_CHARACTERS = 16 * 2**20
MAX_TITLE_LINES = 30
_PEEKED_CHARACTERS = 2**16
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+(?:[eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_SEPARATORS = ",\t;|"
_NULLS = frozenset({"", "null", "\\n", "na", "n/a", "#n/a", "nan"})
_PSQL_DECORATION = re.compile(r"[-+]+|\(\d+ rows?\)")

# A row's line number, and its cells by column, without the empty ones.
TableRow = tuple[int, dict[str, str] | InputError]


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    """An InputError from the block gets the file's name."""
    opener: Callable[..., IO[str]] = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield _bounded_lines(file)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8, or end its name in .gz if gzipped") from None
    except (OSError, EOFError, zlib.error, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _bounded_lines(file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(f"line {number} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
        yield line


def peek(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """The first lines that are not blank, and all the lines again."""
    blanks, seen, top, size = 0, list[str](), list[str](), 0
    for line in lines:
        if not seen and line.isspace():
            blanks += 1
            continue
        seen.append(line)
        top += [] if line.isspace() else [line]
        size += len(line)
        if len(top) == MAX_TITLE_LINES or size > _PEEKED_CHARACTERS:
            break
    return top, itertools.chain(itertools.repeat("\n", blanks), seen, lines)


def plain_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


def read_table(
    lines: Iterator[str],
    is_header: Callable[[list[str]], bool],
    column_name: Callable[[str], str] = plain_name,
    numeric_columns: Collection[str] = (),
) -> Iterator[TableRow] | None:
    """None if no line near the top is a header."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for number, line in itertools.islice(filled, MAX_TITLE_LINES):
        for separator in _SEPARATORS:
            if is_header([column_name(cell) for cell in line.split(separator)]):
                rows = _table_rows(line, lines, separator, number, column_name)
                return rows if separator == "," else _with_decimal_points(rows, numeric_columns, separator == ";")
    return None


def _with_decimal_points(rows: Iterator[TableRow], columns: Collection[str], has_commas: bool) -> Iterator[TableRow]:
    """A spreadsheet that writes decimal commas separates its cells by semicolons, and may write 1205 as 1.205."""
    for number, cells in rows:
        if isinstance(cells, dict):
            numbers = {name: cell for name, cell in cells.items() if name in columns and not cell.isdecimal()}
            has_commas = has_commas or any(
                _DECIMAL_COMMA.fullmatch(cell) and not _MAY_BE_THOUSANDS.fullmatch(cell) for cell in numbers.values()
            )
            for name, cell in numbers.items() if has_commas else ():
                if _DECIMAL_COMMA.fullmatch(cell):
                    cells[name] = cell.replace(",", ".")
                elif _MAY_BE_THOUSANDS.fullmatch(cell):
                    problem = f"{name} is {cell}, which is ambiguous in a file with decimal commas or semicolons"
                    cells = InputError(f"{problem}; write it with a decimal comma, or without the thousands separator")
                    break
        yield number, cells


def _table_rows(
    header_line: str, lines: Iterator[str], separator: str, header_number: int, column_name: Callable[[str], str]
) -> Iterator[TableRow]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    # psql's aligned tables are not quoted, though their cells can hold quotes.
    reader = csv.reader(
        itertools.chain([header_line], lines),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if " | " in header_line else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    number = header_number
    try:
        first_cell, *_ = cells = next(reader)
        header = [column_name(cell) for cell in cells]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"line {number}: the column {repeated[0]} appears twice; keep one")
        number += 1
        for cells in reader:
            start, number = number, header_number + reader.line_num
            cells = [cell.strip() for cell in cells]
            if not any(cells) or (len(cells) == 1 and _PSQL_DECORATION.fullmatch(cells[0])):
                continue
            if cells[0].lstrip("\ufeff") == first_cell.strip() and list(map(column_name, cells[1:])) == header[1:]:
                continue  # files joined by cat
            if any(cells[len(header) :]) or any(header[len(cells) :]):
                problem = f"{len(cells)} cells under a header of {len(header)}; look for a stray separator or quote"
                yield start, InputError(problem)
            else:
                yield (
                    start,
                    {name: cell for name, cell in zip(header, cells, strict=False) if cell.lower() not in _NULLS},
                )
    except csv.Error as error:
        raise InputError(f"line {number}: {error}; look for a stray or open quote. The rest was not read") from None
