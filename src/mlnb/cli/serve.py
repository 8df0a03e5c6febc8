"""`mlnb serve`."""

import click

from mlnb.cli import options
from mlnb.cli.messages import hide_progress
from mlnb.errors import import_extra

_EXTRA_MODULES = ("fastapi", "fastapi_offline", "httptools", "prometheus_client", "uvicorn")


@click.command()
@click.argument("model_paths", metavar="MODEL...", nargs=-1, required=True)
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", default=8000, help="The port; 0 takes a free one."
)
@click.option(
    "--allowed-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="A name by which browsers may call a server that has no token, beside localhost. Repeatable.",
)
@options.settings
@options.threads
@options.quiet
def serve(
    model_paths: tuple[str, ...],
    host: str,
    port: int,
    allowed_hosts: tuple[str, ...],
    assignments: tuple[str, ...],
    threads: int | None,
) -> None:
    """Answer over HTTP, and show a page for trying the models.

    Each model is named by its file's stem, and is swapped when its file changes. If the environment variable
    MLNB_TOKEN is set, clients must send it as a bearer token.
    """
    settings = options.settings_from(assignments)
    for module in _EXTRA_MODULES:
        import_extra(module, "serve", "mlnb serve")
    from mlnb.server.running import run

    hide_progress()
    run(model_paths, host, port, allowed_hosts, settings, threads)
