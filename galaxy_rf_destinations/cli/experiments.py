"""simulate and compare: the runtime paper's argument about queues, and its experiments."""

from pathlib import Path
from typing import Any

import click

from galaxy_rf_destinations.cli.common import FILE, json_option, load, optional_config, print_json, print_table, workers
from galaxy_rf_destinations.cli.evidence import cluster_options, period_options, replayed


@click.command()
@optional_config
@click.option("--swf", type=FILE, help="Replay this log in the Standard Workload Format, not the history.")
@cluster_options
@period_options
@json_option
def simulate(
    config_file: Path | None,
    swf: Path | None,
    as_json: bool,
    since: Any,
    until: Any,
    retrain_days: Any,
    **described: Any,
) -> None:
    """Replay jobs on a cluster, first in first out and with EASY backfill, under each way of sizing them."""
    from galaxy_rf_destinations.core.units import format_duration
    from galaxy_rf_destinations.replay import queues
    from galaxy_rf_destinations.replay.backtest import METHOD_NAMES

    if swf:
        workload, cluster, never_ran = queues.read_swf(swf)
        cluster = cluster._replace(nodes=described["nodes"] or 1, cores=described["cores"] or cluster.cores)
        if never_ran:
            click.echo(f"Left out {never_ran:,} jobs that never ran.", err=True)
    elif config_file:
        workload = queues.workload_of(replayed(load(config_file), since, until, retrain_days, factors=(), rivals=()))
        cluster = workload.cluster(**described)
    else:
        raise click.UsageError("give --config or --swf")
    with workers():
        results = queues.simulate(workload, cluster)
    jobs, offered = len(workload.runtimes), workload.load(cluster)
    if as_json:
        rows = [result._asdict() for result in results]
        print_json({"jobs": jobs, "cluster": cluster._asdict(), "load": offered, "results": rows})
        return
    print_table(
        f"{jobs:,} jobs on {queues.describe(cluster)}, which the site's requests load to {offered:.0%}",
        ["Queue", "Requests", "Mean wait", "95% wait", "Bounded slowdown", "Turnaround", "Utilisation", "Retried"],
        (
            [
                *(row.policy.upper(), METHOD_NAMES[row.method]),
                *(format_duration(row.mean_wait_seconds), format_duration(row.p95_wait_seconds)),
                *(f"{row.mean_bounded_slowdown:,.2f}", format_duration(row.mean_turnaround_seconds)),
                *(f"{row.utilisation:.0%}", row.retried),
            ]
            for row in results
        ),
        text_columns=2,
    )


@click.command()
@click.argument("tables", metavar="[TABLE]...", type=FILE, nargs=-1)
@optional_config
@click.option("--tool", "tools", multiple=True, help="Without a TABLE: this tool of the history.")
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="Or else this many of its busiest.")
@json_option
def compare(
    tables: tuple[Path, ...], config_file: Path | None, tools: tuple[str, ...], top: int, as_json: bool
) -> None:
    """Run the runtime paper's experiments, under its shuffled folds and in time order.

    A TABLE is a CSV or TSV file like the paper's own: a row for each job, with a column for runtime or
    memory.max_usage_in_bytes, and features in the others.
    """
    from galaxy_rf_destinations.core.resources import format_amount
    from galaxy_rf_destinations.replay import baselines
    from galaxy_rf_destinations.research import datasets, experiments

    if tables:
        chosen = list(map(datasets.from_table, tables))
    elif config_file:
        chosen = list(datasets.from_history(load(config_file), tools, top))
    else:
        raise click.UsageError("give a TABLE or --config")
    if not chosen:
        raise click.ClickException(f"none of those tools has {baselines.PAPERS_FEWEST_RUNS} measured runs")
    results = []
    for dataset in chosen:
        with workers():
            figures = experiments.compare(dataset)
        results.append({"name": dataset.name, "resource": dataset.resource, "jobs": len(dataset.use), **figures})
        if not as_json:
            rows = (
                [
                    name.replace("_", " "),
                    *(
                        format_amount(dataset.resource, split[name]) if "interval" in name else f"{split[name]:.2f}"
                        for split in figures.values()
                    ),
                ]
                for name in figures["shuffled"]
            )
            title = f"{dataset.name}: {dataset.resource} of {len(dataset.use):,} jobs"
            print_table(title, ["", "Shuffled", "In row order" if tables else "In time order"], rows)
    if as_json:
        print_json(results)
