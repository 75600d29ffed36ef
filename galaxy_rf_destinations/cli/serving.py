"""serve and export: estimates and models for others."""

from pathlib import Path

import click

from galaxy_rf_destinations.cli.common import FILE, config_option, load, workers

_SHORTEST_TOKEN = 16


@click.command()
@config_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True)
@click.option("--token-file", type=FILE, help="Holds the bearer token that callers must send.")
def serve(config_file: Path, host: str, port: int, token_file: Path | None) -> None:
    """Answer requests for estimates over HTTP. New models are picked up while it runs."""
    try:
        import uvicorn

        from galaxy_rf_destinations.service.app import create_app
        from galaxy_rf_destinations.service.guard import is_loopback
    except ImportError:
        raise click.ClickException("serve needs this package's service extra") from None
    from galaxy_rf_destinations.history.text_files import open_lines

    token = None
    if token_file:
        with open_lines(token_file) as lines:
            token = "".join(lines).strip()
        if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
            raise click.ClickException(
                f"{token_file} must hold one line of at least {_SHORTEST_TOKEN} ASCII characters"
            )
    elif not is_loopback(host):
        raise click.ClickException(f"{host} is not a loopback address, so it needs --token-file")
    load(config_file)  # a mistake in it stops the start; later ones leave the last good version in use
    uvicorn.run(create_app(config_file, token), host=host, port=port, access_log=False)


@click.command()
@config_option
@click.option("--output", type=FILE, required=True, help="The file for the other site's borrow_memory_from.")
def export(config_file: Path, output: Path) -> None:
    """Write this site's memory models for another site, without any user's text or identity."""
    from galaxy_rf_destinations.training import sharing

    with workers():
        click.echo(f"Wrote the memory models of {sharing.export(load(config_file), output):,} tools to {output}.")
