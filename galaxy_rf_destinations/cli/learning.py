"""import and train: the two commands for cron."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from galaxy_rf_destinations.cli.common import BadRows, config_option, load, print_table, progress, workers

if TYPE_CHECKING:
    from galaxy_rf_destinations.core.jobs import Run
    from galaxy_rf_destinations.training.run import TrainingRun


def is_database(source: str) -> bool:
    return "://" in source or source.lower().endswith((".yml", ".yaml"))


@click.command("import")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@config_option
def import_(sources: tuple[str, ...], config_file: Path) -> None:
    """Add finished jobs to the history.

    A SOURCE is Galaxy's database URL, its galaxy.yml, or a file of JSON Lines, CSV or TSV, plain or gzipped.
    """
    from galaxy_rf_destinations.history.files import read_file
    from galaxy_rf_destinations.history.records import read_run
    from galaxy_rf_destinations.history.store import open_history

    bad_rows = BadRows()
    with open_history(load(config_file).data_dir, create=True) as history:
        for source in sources:
            with progress("Reading jobs") as update:
                if is_database(source):
                    from galaxy_rf_destinations.history import database

                    url = database.database_url(source)
                    name = database.public_name(url)
                    with database.new_runs(url, history, bad_rows) as runs:
                        counts = history.add(_counted(runs, update))
                else:
                    name = source
                    counts = history.add(_counted(read_file(Path(source), read_run, bad_rows), update))
            unfinished = f", {counts['unfinished']:,} left out as neither ok nor error" if counts["unfinished"] else ""
            click.echo(f"{name}: {counts['new']:,} new jobs, {counts['known']:,} already known{unfinished}")
    bad_rows.fail_if_any()


def _counted(runs: Iterable["Run"], update: Callable[[int, int | None], None]) -> Iterator["Run"]:
    for count, run in enumerate(runs):
        if count % 2000 == 0:
            update(count, None)
        yield run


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
    from galaxy_rf_destinations.models.access import account_name

    names = " and ".join(map(account_name, dict.fromkeys((0, os.geteuid(), *readers))))
    return f"Only {names} can read the models. If Galaxy runs as another account, set galaxy_user and train again."
