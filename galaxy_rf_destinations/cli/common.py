"""What the commands share: options, bad rows, progress and tables."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from galaxy_rf_destinations.config import Config

FILE = click.Path(dir_okay=False, path_type=Path)

_config = partial(
    click.option, "--config", "config_file", type=FILE, envvar="GALAXY_RF_CONFIG", help="Our configuration file."
)
config_option, optional_config = _config(required=True), _config()
job_conf_option = click.option("--job-conf", type=FILE, help="Galaxy's job_conf.yml.")
galaxy_config_option = click.option(
    "--galaxy-config", type=FILE, help="Galaxy's galaxy.yml, which leads to the former."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def load(config_file: Path) -> "Config":
    from galaxy_rf_destinations.config import load_config

    return load_config(config_file)


def print_json(value: Any) -> None:
    import orjson

    click.echo(orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS))


def printable(text: str) -> str:
    """Text from a file or a user must not reach the terminal as control codes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(name, justify="left" if place < text_columns else "right", overflow="fold")
        for place, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*(printable(f"{cell:,}" if type(cell) is int else str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(f"\n{printable(title)}", style="bold")
    console.print(table)


class BadRows:
    """Reports each row that cannot be read, and fails the command once the good ones are dealt with."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, message: str) -> None:
        self.count += 1
        click.echo(printable(message), err=True)

    def fail_if_any(self) -> None:
        if self.count:
            raise click.ClickException(f"{self.count:,} rows could not be read, as listed above; all others were")


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on a terminal. Under cron, a line for each quarter."""

    quarters = 0

    def each_quarter(done: int, total: int | None) -> None:
        nonlocal quarters
        if total and 4 * done // total > quarters:
            quarters = 4 * done // total
            click.echo(f"{description}: {done:,} of {total:,}", err=True)

    if not sys.stderr.isatty():
        yield each_quarter
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def workers(processes: int = -1, dask_scheduler: str | None = None) -> Iterator[None]:
    """Where joblib runs the fitting."""
    import joblib

    if dask_scheduler is None:
        with joblib.parallel_config(n_jobs=processes):
            yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise click.ClickException("--dask needs this package's dask extra") from None
    with Client(dask_scheduler), joblib.parallel_config(backend="dask", n_jobs=-1):
        yield
