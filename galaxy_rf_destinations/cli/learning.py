"""train: fitting the models and publishing them."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from galaxy_rf_destinations.cli.common import config_option, load, print_table, progress, workers

if TYPE_CHECKING:
    from galaxy_rf_destinations.training.run import TrainingRun


@click.command()
@config_option
@click.option("--full", is_flag=True, help="Refit every tool, not only those whose history has moved on.")
@click.option("--lift-hold", is_flag=True, help="Make the new run live, even after a rollback.")
@click.option("--workers", "processes", type=click.IntRange(1), help="Processes to use.  [default: one for each core]")
@click.option("--dask", metavar="ADDRESS", help="Fit on the workers of this Dask scheduler.")
@click.option("--verbose", "-v", is_flag=True, help="List every tool.")
def train(
    config_file: Path, full: bool, lift_hold: bool, processes: int | None, dask: str | None, verbose: bool
) -> None:
    """Fit models to the history, and publish them to running handlers."""
    from galaxy_rf_destinations.training import run

    config = load(config_file)
    with workers(processes or -1, dask), progress("Fitting tools") as update:
        result = run.train(config, config_file, full=full, lift_hold=lift_hold, on_progress=update)
    _summarise(result, verbose)


def _summarise(result: "TrainingRun", verbose: bool) -> None:
    from galaxy_rf_destinations.core.resources import RESOURCES

    summaries = result.summaries
    if verbose:
        rows = (
            [tool, *(summary["learned"].get(name) or summary["skipped"][name] for name in RESOURCES)]
            for tool, summary in sorted(summaries.items())
        )
        print_table("Runs learned from, or why not", ["Tool", *map(str.capitalize, RESOURCES)], rows)
    learned = {name: [s["learned"][name] for s in summaries.values() if name in s["learned"]] for name in RESOURCES}
    print_table(
        "Learned", ["Resource", "Tools", "Runs"], ([name, len(runs), sum(runs)] for name, runs in learned.items())
    )
    if skipped := Counter(item for summary in summaries.values() for item in summary["skipped"].items()):
        counts = ([*reason, tools] for reason, tools in sorted(skipped.items(), reverse=True))
        print_table("Skipped (--verbose names the tools)", ["Resource", "Why", "Tools"], counts, text_columns=2)
    if findings := sum((Counter(summary["findings"]) for summary in summaries.values()), Counter[str]()):
        print_table("Label checks", ["Finding", "Runs"], findings.most_common())
    if result.borrowed:
        click.echo(f"\nBorrowed the memory models of {result.borrowed:,} tools.")
    click.echo(f"\n{_who_can_read(result.readers)}")
    done = "Stored" if result.held else "Published"
    click.echo(f"{done} {result.version}; refitted {result.refitted:,} of {len(summaries):,} tools.")
    if result.held:
        click.echo(f"It is not live, as a rollback holds. To lift the hold: galaxy-rf models --use {result.version}")


def _who_can_read(readers: tuple[int, ...]) -> str:
    from galaxy_rf_destinations.core.directories import account_name

    names = " and ".join(map(account_name, dict.fromkeys((0, os.geteuid(), *readers))))
    return f"Only {names} can read the models. If Galaxy runs as another account, set galaxy_user and train again."
