"""`mlnb compile`."""

import click

from mlnb.cli import options


@click.command()
@options.threads
@options.quiet
def compile(threads: int | None) -> None:
    """Compile everything now, so that no command waits.

    The machine code goes to ~/.cache/mlnb, or to the folder that the environment variable MLNB_CACHE_DIR
    names. What other versions of mlnb left there is removed.
    """
    from mlnb.jit.compiling.compiler import compile

    compile(threads=threads)
