"""The sizing figures of docs/sizing.md, through the galaxy-rf command.

Each task imports and trains on the past, and predicts later jobs from which all outcomes are stripped.
"""

import argparse
import math
import tempfile
from pathlib import Path

import orjson
from harness import Record, before_dispatch, galaxy_rf, print_markdown, write_config, write_records
from splits import TASKS, Figures, Task

SWEEP = {"walltime": (1.75, 2, 2.25, 2.5), "memory": (1, 1.25, 1.5), "cores": (1, 1.5, 2)}


def train(directory: Path, task: Task, past: list[Record]) -> None:
    config = write_config(directory, task.settings)
    galaxy_rf("import", write_records(directory / "past.jsonl", past), "--config", config)
    galaxy_rf("train", "--config", config)


def score(directory: Path, task: Task, later: list[Record], factor: float | None = None) -> Figures:
    config = write_config(directory, task.settings + ("" if factor is None else f"\nconfidence_factor: {factor}"))
    jobs = write_records(directory / "jobs.jsonl", map(before_dispatch, later))
    return task.score(later, list(map(orjson.loads, galaxy_rf("predict", jobs, "--config", config).splitlines())))


def coverage(directory: Path, task: Task, later: list[Record]) -> list[list[object]]:
    """A backtest with one training, at the start of the scored period."""
    config = write_config(directory, task.settings)
    galaxy_rf("import", write_records(directory / "later.jsonl", later), "--config", config)
    period = ("--since", (task.scored_from + ":00")[: 16 if "T" in task.scored_from else 10], "--retrain-days", 9999)
    factors = [word for factor in (1, 2, 3) for word in ("--factor", factor)]
    result = orjson.loads(galaxy_rf("backtest", *period, *factors, "--quick", "--json", "--config", config))
    return [
        [row["resource"], row["group"], f"{row['jobs']:,}", *(f"{share:.1%}" for share in row["reached"].values())]
        for row in result["coverage"]
        if row["resource"] == task.resource
    ]


def cells(figures: Figures) -> list[str]:
    return [f"{value:,}" if isinstance(value, int) else f"{value:.2f}" for value in figures.values()]


def scored_period(tasks: list[Task]) -> None:
    covered = []
    for task in tasks:
        with tempfile.TemporaryDirectory() as scratch:
            past, later = task.split(task.scored_from)
            train(Path(scratch), task, past)
            figures = score(Path(scratch), task, later)
            print_markdown([task.resource, *figures, "safe"], [["default", *cells(figures), task.is_safe(figures)]])
            covered += coverage(Path(scratch), task, later)
    promised = [f"Factor {factor} ({(1 + math.erf(factor / 2**0.5)) / 2:.1%})" for factor in (1, 2, 3)]
    print_markdown(["Resource", "Predicted to be", "Jobs", *promised], covered)


def earlier_periods(tasks: list[Task]) -> None:
    for task in tasks:
        rows = []
        for since, until in task.earlier_periods:
            with tempfile.TemporaryDirectory() as scratch:
                past, later = task.split(since, until)
                train(Path(scratch), task, past)
                for factor in SWEEP[task.resource]:
                    figures = score(Path(scratch), task, later, factor)
                    rows.append([f"{since} to {until}", factor, *cells(figures)])
        print_markdown([task.resource, "Factor", *figures], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", action="store_true", help="sweep the factor on the periods before the scored one")
    parser.add_argument("--only", choices=[task.resource for task in TASKS])
    arguments = parser.parse_args()
    chosen = [task for task in TASKS if arguments.only in (None, task.resource)]
    (earlier_periods if arguments.earlier else scored_period)(chosen)
