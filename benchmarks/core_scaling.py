"""How well runtime is carried to a core count that training never saw.

For each tool that ran on three or more core counts, each count is left out in turn. The runs are experiments, so the
split is by cores and not by time. Within each group of one input size and machine type, the error is that in the ratio
of the median runtimes on the left-out count and on the group's commonest other count.
"""

import math
import statistics
from collections import defaultdict
from pathlib import Path

from harness import DATA, print_markdown, read_records

from galaxy_rf_destinations.config import Config
from galaxy_rf_destinations.core.jobs import Run, tool_name
from galaxy_rf_destinations.history.records import read_run
from galaxy_rf_destinations.training.tool import fit_tool

FEWEST_RUNS = 3


def cores_of(run: Run) -> int:
    return round(run.metrics["galaxy_slots"])


def log_errors(runs: list[Run], left_out: int) -> list[tuple[float, float, float]]:
    """For each group: of ours, of assuming that cores change nothing, and of assuming perfect scaling."""
    model = fit_tool([run for run in runs if cores_of(run) != left_out], Config(data_dir=Path())).model
    if model is None or "walltime" not in model.estimators:
        return []
    conditions, groups = model.estimators["walltime"].conditions, defaultdict(lambda: defaultdict(list))
    for run in runs:
        groups[run.job.inputs, run.destination][cores_of(run)].append(math.log(max(run.metrics["runtime_seconds"], 1)))
    errors = []
    for by_cores in groups.values():
        unseen = by_cores.pop(left_out, [])
        known = max(by_cores, key=lambda cores: len(by_cores[cores]), default=None)
        if known and min(len(unseen), len(by_cores[known])) >= FEWEST_RUNS:
            actual = statistics.median(unseen) - statistics.median(by_cores[known])
            ours = conditions.log_factor(left_out, "") - conditions.log_factor(known, "")
            errors.append((ours - actual, -actual, math.log(known / left_out) - actual))
    return errors


def median_error(errors: tuple[float, ...]) -> str:
    return f"{math.expm1(statistics.median(map(abs, errors))):.0%}"


if __name__ == "__main__":
    by_tool, errors = defaultdict(list), defaultdict(list)
    for run in map(read_run, read_records(DATA / "core-scaling.jsonl.gz")):
        if run.state == "ok" and {"runtime_seconds", "galaxy_slots"} <= run.metrics.keys():
            by_tool[tool_name(run.job.tool_id)].append(run)
    for runs in by_tool.values():
        counts = sorted(set(map(cores_of, runs)))
        for count in counts if len(counts) >= 3 else ():
            place = "fewer than" if count == counts[0] else "more than" if count == counts[-1] else "between"
            errors[place] += log_errors(runs, count)
    print_markdown(
        ["Left-out count, against those seen", "Groups", "Ours", "Ignoring cores", "Perfect scaling"],
        ([place, len(found), *map(median_error, zip(*found, strict=True))] for place, found in sorted(errors.items())),
    )
