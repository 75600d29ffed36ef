"""What the benchmarks share: the public data, which is not part of this repository, and the galaxy-rf command."""

import gzip
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

# Holds data/ and score.py; docs/sizing.md names their sources.
SHARED = Path(os.environ.get("GALAXY_RF_SHARED", Path(__file__).resolve().parents[2] / "shared"))
DATA = SHARED / "data"
TESTS = Path(__file__).resolve().parents[1] / "tests"
GALAXY_RF = Path(sys.executable).with_name("galaxy-rf")
KNOWN_ONLY_AFTER_DISPATCH = ("state", "metrics", "update_time", "info", "destination_id", "destination_params")

Record = dict[str, Any]


def read_records(*paths: Path) -> Iterator[Record]:
    for path in paths:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
            yield from map(orjson.loads, lines)


def write_records(path: Path, records: Iterable[Record]) -> Path:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records)
    return path


def before_dispatch(record: Record) -> Record:
    return {key: value for key, value in record.items() if key not in KNOWN_ONLY_AFTER_DISPATCH}


def org_years(first: int, last: int) -> list[Path]:
    return [DATA / "usegalaxy-org" / f"{year}.jsonl.gz" for year in range(first, last + 1)]


def write_config(directory: Path, settings: str = "") -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "rf.yml").write_text(f"data_dir: data\n{settings}\n")
    return directory / "rf.yml"


def galaxy_rf(*arguments: object) -> bytes:
    done = subprocess.run([GALAXY_RF, *map(str, arguments)], capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(f"galaxy-rf {arguments[0]} failed:\n{done.stderr.decode()}")
    return done.stdout


def print_markdown(header: list[str], rows: Iterable[list[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()
