"""demo: the whole job, on a synthetic history."""

from pathlib import Path

import click

from galaxy_rf_destinations.cli import evidence, history, learning
from galaxy_rf_destinations.cli.common import load, print_table
from galaxy_rf_destinations.cli.decisions import decisions, explain

_PAST_JOBS, _NEW_JOBS = 6000, 300


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), default="galaxy-rf-demo")
def demo(directory: Path) -> None:
    """Import, train, predict and report on a synthetic history, written to DIRECTORY."""
    import orjson

    from galaxy_rf_destinations.core.jobs import tool_name
    from galaxy_rf_destinations.core.units import MIB, format_duration, format_size
    from galaxy_rf_destinations.history.records import read_run
    from galaxy_rf_destinations.models.store import Models
    from galaxy_rf_destinations.synthetic import synthetic_history

    click.echo("This history is synthetic: it shows how the product works, not how much a site would gain.\n")
    records = list(synthetic_history(_PAST_JOBS + _NEW_JOBS))
    directory.mkdir(parents=True, exist_ok=True)
    config_file, past, new = (directory / f"synthetic{name}" for name in (".yml", "-history.jsonl", "-new-jobs.jsonl"))
    config_file.write_text("data_dir: synthetic-data\n")
    for path, part in ((past, records[:_PAST_JOBS]), (new, records[_PAST_JOBS:])):
        path.write_bytes(b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in part))

    def call(command: click.Command, *arguments: object) -> None:
        command.main([*map(str, arguments), "--config", str(config_file)], standalone_mode=False)
        click.echo()

    call(history.import_, past)
    call(learning.train)

    config, runs = load(config_file), [read_run(record) for record in records[_PAST_JOBS:]]
    by_tool: dict[str, list[list[object]]] = {}
    for run, (job, decision) in zip(
        runs, decisions((run.job for run in runs), config, Models(config.data_dir)), strict=True
    ):
        walltime, memory, cores = decision.resources
        used = f"{format_duration(run.metrics['runtime_seconds'])} / {format_size(run.metrics['memory.peak'] / MIB)}"
        ours = f"{format_duration(walltime)} / {format_size(memory)}"
        row = [tool_name(job.tool_id), format_size((job.inputs[0].size or 0) / MIB), "72 h / 32 GB", ours, used]
        by_tool.setdefault(tool_name(job.tool_id), []).append([*row, f"{cores} of {run.metrics['galaxy_slots']:.0f}"])
    rows = (row for tool in sorted(by_tool) for row in (by_tool[tool][0], by_tool[tool][-1]))
    print_table(
        "Later jobs that the models have not seen", ["Tool", "Input", "Flat", "Ours", "Really used", "Cores"], rows
    )
    click.echo()
    example = next(run.job.id for run in runs if tool_name(run.job.tool_id) == "read_mapper")
    call(explain, new, "--id", example)
    call(evidence.report, "--output", directory / "report.html")
