"""init, check and models: setting up, and staying set up."""

import textwrap
from pathlib import Path
from typing import Any

import click

from galaxy_rf_destinations.cli.common import FILE, config_option, json_option, load, print_json, print_table, printable
from galaxy_rf_destinations.core.errors import InputError

_EXAMPLES: dict[str, dict[str, Any]] = {
    "slurm": {"runner": "slurm", "native_specification": "--time=72:00:00 --mem=32768"},
    "cli": {"runner": "cli", "job_plugin": "Slurm", "job_time": "72:00:00", "job_--mem": "32768"},
    "pulsar": {"runner": "pulsar", "submit_native_specification": "--time=72:00:00 --mem=32768"},
}
_FIRST_CONFIG = """\
# Every key is described in docs/configuration.md.
{data_dir}# shadow records each request and changes nothing. Write enforce once the evidence convinces you.
mode: shadow
"""

job_conf_option = click.option("--job-conf", type=FILE, help="Galaxy's job_conf.yml.")


@click.command()
@config_option
@job_conf_option
@click.option("--data-dir", type=click.Path(file_okay=False, path_type=Path), help="[default: rf/ beside the file]")
@click.option("--environment", "names", multiple=True, help="Which environments to size.  [default: all on Slurm]")
@click.option("--runner", type=click.Choice(list(_EXAMPLES)), default="slurm", help="Without --job-conf: the runner.")
def init(config_file: Path, job_conf: Path | None, data_dir: Path | None, names: tuple[str, ...], runner: str) -> None:
    """Write a first configuration, and print the block to add to job_conf.yml."""
    from galaxy_rf_destinations.galaxy import job_conf as wiring

    config_file = config_file.absolute()
    if job_conf:
        document = wiring.read_job_conf_file(job_conf)
        own = wiring.environments_to_size(document, names)
        present = wiring.environment_entries(document)
        added = {
            name: entry for name, entry in wiring.added_environments(config_file, own).items() if name not in present
        }
        as_list = isinstance(document["execution"]["environments"], list)
    else:
        own = dict.fromkeys(names or ["slurm"], _EXAMPLES[runner])
        added, as_list = own | wiring.added_environments(config_file, own), False

    if config_file.exists():
        click.echo(f"Kept {config_file}, which exists.", err=True)
    else:
        folder = (data_dir or config_file.parent / "rf").absolute()
        config_file.parent.mkdir(parents=True, exist_ok=True)
        config_file.write_text(_FIRST_CONFIG.format(data_dir=wiring.to_yaml({"data_dir": str(folder)})), "utf-8")
        config_file.chmod(0o644)
        click.echo(f"Wrote {config_file}, in shadow mode.", err=True)

    if not added:
        click.echo(f"{job_conf} already has all that the rule needs. Run galaxy-rf check.", err=True)
        return
    click.echo("    # Add these under execution: environments: in job_conf.yml.")
    click.echo(
        textwrap.indent(
            wiring.to_yaml([{"id": name, **entry} for name, entry in added.items()] if as_list else added), "    "
        )
    )
    for name in own:
        click.echo(f"    # Wherever the default or a tool names {name}, write rf_{name}.")
    if any(entry.get("job_plugin") for entry in own.values()):
        click.echo("    # Set SQUEUE_STATES=all in the handlers' environment, or the CLI runner marks killed jobs ok.")
    click.echo("    # For a Java heap that follows the memory, put this in both env lists:")
    click.echo(f"    #   - execute: {wiring.JAVA_HEAP}")
    click.echo("    # Then run galaxy-rf check, and restart Galaxy.")


@click.command()
@config_option
@job_conf_option
@click.option("--galaxy-config", type=FILE, help="Galaxy's galaxy.yml, which also leads to job_conf.yml.")
@json_option
def check(config_file: Path, job_conf: Path | None, galaxy_config: Path | None, as_json: bool) -> None:
    """Report each problem in the setup, with its fix.

    Exits with 0 if all is well, 1 on warnings and 2 on errors, as Nagios and Icinga expect.
    """
    from galaxy_rf_destinations.galaxy import check as checks

    try:
        findings = checks.check(load(config_file), config_file, checks.read_galaxy(job_conf, galaxy_config))
    except (InputError, OSError) as error:
        findings = [checks.Finding("error", line, "") for line in str(error).splitlines()]
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for severity, problem, fix in findings:
            click.echo(f"{severity.upper()}: {printable(problem)}" + (f"\n  Fix: {fix}" if fix else ""))
        if not findings:
            click.echo("OK" if job_conf or galaxy_config else "OK (give --galaxy-config to check Galaxy's side too)")
    raise SystemExit(max((1 if finding.severity == "warning" else 2 for finding in findings), default=0))


@click.command()
@config_option
@click.option("--rollback", is_flag=True, help="Make the run before the live one live.")
@click.option("--use", "version", metavar="VERSION", help="Make this run live.")
def models(config_file: Path, rollback: bool, version: str | None) -> None:
    """List the training runs, or go back to an earlier one. Handlers follow within a second."""
    from galaxy_rf_destinations.models import publishing

    data_dir = load(config_file).data_dir
    if rollback or version:
        click.echo(f"{publishing.roll_back(data_dir, version)} is live, until the next galaxy-rf train.")
    print_table(
        "Training runs", ["Version", "State", "Tools with models"], publishing.describe(data_dir), text_columns=2
    )
