"""`mlnb serve` and `compile`: the commands of a deployment."""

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
    help="A name by which a server without a token may be called, beside localhost. Repeatable.",
)
@click.option(
    "--learn", is_flag=True, help="Take corrections, and keep them in MODEL.history and in the model."
)
@click.option(
    "--queue", metavar="FILE", help="With --learn: records for teachers to label, for the first MODEL."
)
@click.option(
    "--users", metavar="FILE", help="Who may call: a line each, with a token, then ask or teach, then a name."
)
@click.option("--show-documents", is_flag=True, help="Let replies hold text of the training documents.")
@click.option(
    "--cors",
    metavar="ORIGIN",
    multiple=True,
    help="Let pages of this origin call the server, or with '*' any page. Repeatable.",
)
@click.option("--access-log", is_flag=True, help="Write a line for each request to standard output.")
@options.settings
@options.reader
@options.threads
@options.quiet
def serve(
    model_paths: tuple[str, ...],
    host: str,
    port: int,
    allowed_hosts: tuple[str, ...],
    learn: bool,
    queue: str | None,
    users: str | None,
    show_documents: bool,
    cors: tuple[str, ...],
    access_log: bool,
    assignments: tuple[str, ...],
    threads: int | None,
) -> None:
    """Answer over HTTP, and show a page for trying the models.

    Each model is named by its file's stem, and is swapped when its file changes. With --users, or if the
    environment variable MLNB_TOKEN is set, clients must send a bearer token. Beyond loopback, --learn
    needs one.
    """
    settings = options.settings_from(assignments)
    if queue is not None and not learn:
        raise click.UsageError("--queue needs --learn.")
    if queue is None and (flags := options.reader_flags()):
        raise click.UsageError(f"--{min(flags).replace('_', '-')} is for the file of --queue.")
    for module in _EXTRA_MODULES:
        import_extra(module, "serve", "mlnb serve")
    from mlnb.server.http_server import run

    hide_progress()
    run(
        model_paths,
        host,
        port,
        allowed_hosts,
        settings,
        threads,
        learns=learn,
        cors=cors,
        access_log=access_log,
        users_path=users,
        shows_documents=show_documents,
        queued=None if queue is None else options.read_documents(queue),
    )


@click.command()
@options.threads
@options.quiet
def compile(threads: int | None) -> None:
    """Compile everything now, so that no command waits.

    The machine code goes to ~/.cache/mlnb, or to the folder that the environment variable MLNB_CACHE_DIR
    names.
    """
    from mlnb.jit.compiler import compile

    compile(threads=threads)
