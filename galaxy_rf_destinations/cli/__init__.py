"""The galaxy-rf command. Each command imports what it needs when it runs, so that --help is instant."""

import gc
import os
import re
from typing import Any

import click

from galaxy_rf_destinations.cli import (
    admin,
    decisions,
    demo,
    dry_run,
    evidence,
    experiments,
    history,
    learning,
    planning,
    serving,
)
from galaxy_rf_destinations.core.errors import InputError

_MAY_HOLD_A_PASSWORD = re.compile(r"password=|://|:\S*@", re.I)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # click repeats an argument that it did not expect, such as the rest of an unquoted connection string.
            if _MAY_HOLD_A_PASSWORD.search(error.message):
                error.message = "an argument was not expected, and is not repeated here as it may hold a password"
            raise
        except BrokenPipeError:
            raise  # click ends quietly, as after `| head`
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="galaxy-rf-destinations")
def main() -> None:
    """Size Galaxy's Slurm jobs from the site's own history."""
    # Galaxy's virtualenv holds a telemetry plugin for pydantic, which is slow to import.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Commands hold many small objects with no cycles, and the default spends a fifth of the time searching them.
    gc.set_threshold(200_000)


for command in (
    *(admin.init, admin.check, dry_run.dry_run, admin.models),
    *(history.import_, history.forget, learning.train),
    *(decisions.predict, decisions.explain),
    *(evidence.backtest, evidence.report, experiments.simulate, experiments.compare),
    *(planning.forecast, planning.clusters, serving.serve, serving.export),
    demo.demo,
):
    main.add_command(command)
