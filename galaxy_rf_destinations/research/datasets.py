"""One tool's runs as the paper's experiments take them: from a table like the paper's own, or from the history."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction import DictVectorizer

from galaxy_rf_destinations.config import Config
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import tool_family, tool_name
from galaxy_rf_destinations.core.resources import Resource
from galaxy_rf_destinations.core.units import MIB
from galaxy_rf_destinations.history.store import open_history
from galaxy_rf_destinations.history.text_files import open_lines, read_table
from galaxy_rf_destinations.models.features import Matrix
from galaxy_rf_destinations.models.forest import Floats
from galaxy_rf_destinations.replay.baselines import PAPERS_FEWEST_RUNS, measured
from galaxy_rf_destinations.training.screening import learnable_features, screen

TARGETS: dict[str, Resource] = {
    **dict.fromkeys(("runtime", "runtime_seconds"), "walltime"),
    **dict.fromkeys(("memory.max_usage_in_bytes", "memory.peak"), "memory"),
}
_MOST_CATEGORIES = 1000  # more are identifiers, and would take a column each


class Dataset(NamedTuple):
    name: str
    resource: Resource
    rows: Matrix  # oldest first, with categories binarised
    use: Floats  # seconds or MiB


def from_table(path: Path) -> Dataset:
    """Every column but the target is a feature. The order of the rows stands for time."""
    rows, use = [], []
    with open_lines(path) as lines:
        table = read_table(lines, lambda header: len(header) > 1 and bool(TARGETS.keys() & header))
        if table is None:
            raise InputError(f"no header with features and one of {', '.join(TARGETS)}; import job records instead")
        target = None
        for line, row in table:
            if isinstance(row, InputError):
                raise InputError(f"line {line}: {row}")
            present = [name for name in TARGETS if name in row]
            if len(present) > 1:
                raise InputError(f"line {line}: it has both {present[0]} and {present[1]}; keep the one to predict")
            target = target or next(iter(present), None)
            amount = _number(row.pop(target or "", ""))
            if amount is None or amount < 0:
                raise InputError(f"line {line}: {target or 'the use to predict'} must be a plain number")
            use.append(amount)
            rows.append(row)
        if target is None or len(use) < PAPERS_FEWEST_RUNS or not any(rows):
            raise InputError(f"it has {len(use)} rows, and the experiments need {PAPERS_FEWEST_RUNS} with features")
    resource = TARGETS[target]
    return Dataset(path.name, resource, _binarised(_typed(rows)), np.array(use) / (MIB if resource == "memory" else 1))


def from_history(config: Config, names: Sequence[str], most_used: int) -> Iterator[Dataset]:
    with open_history(config.data_dir) as history:
        known = history.tools()
        tools = sorted(known, key=lambda tool: -known[tool].runs)
        for name in names:
            if not any(tool_family(name) in (tool, tool_name(tool)) for tool in tools):
                raise InputError(f"the history has no tool {name}")
        wanted = set(map(tool_family, names))
        for tool in [tool for tool in tools if wanted & {tool, tool_name(tool)}] or tools[:most_used]:
            for resource, runs, use in measured(
                history.latest_runs(tool, config.training.max_runs), PAPERS_FEWEST_RUNS
            ):
                features = [learnable_features(run.job)[0] for run in runs]
                encoder = screen(features, config.training, config.for_tool(tool))
                coded = (zip(encoder.names, row, strict=True) for row in encoder.encode(features).tolist())
                rows = [
                    {name: str(value) if name in encoder.categories else np.nan_to_num(value) for name, value in row}
                    for row in coded
                ]
                yield Dataset(tool, resource, _binarised(rows), use)


def _typed(rows: list[dict[str, str]]) -> list[dict[str, float | str]]:
    texts: dict[str, set[str]] = {}
    for row in rows:
        for name, cell in row.items():
            texts.setdefault(name, set()).add(cell)
    numeric = {name for name, cells in texts.items() if None not in map(_number, cells)}
    kept = numeric | {name for name, cells in texts.items() if len(cells) <= _MOST_CATEGORIES}
    return [
        {name: float(cell) if name in numeric else cell.lower() for name, cell in row.items() if name in kept}
        for row in rows
    ]


def _binarised(rows: Sequence[Mapping[str, float | str]]) -> Matrix:
    """The paper also scales numbers to [0, 1], which changes nothing for a tree."""
    matrix: Matrix = DictVectorizer(dtype=np.float32, sparse=False).fit_transform(rows)
    return matrix


def _number(cell: str) -> float | None:
    try:
        number = float(cell)
    except ValueError:
        return None
    return number if math.isfinite(number) and abs(number) < 1e30 else None
