"""The list of commands, and how each kind of failure ends."""

import importlib
from collections.abc import Sequence

import click

from mlnb import __version__
from mlnb.cli.messages import reporting, say
from mlnb.errors import MlnbError, UsageError

# Each command is the function of that name in that module of this package.
COMMANDS = {
    "demo": "demo",
    "train": "train",
    "predict": "predict",
    "evaluate": "evaluate",
    "score": "evaluate",
    "audit": "worksheets",
    "pick": "worksheets",
    "split": "evaluate",
    "tune": "train",
    "update": "update",
    "history": "history",
    "revert": "history",
    "merge": "update",
    "slim": "update",
    "inspect": "inspect",
    "serve": "serve",
    "compile": "serve",
}
# What a shell reports for a program ended by SIGINT and by SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"mlnb.cli.{COMMANDS[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, message="mlnb %(version)s")
def app() -> None:
    """Give a text its set of labels, out of up to millions. Try `mlnb demo` first."""


def run(arguments: Sequence[str]) -> int:
    """Carry out one command and return its exit status."""
    try:
        with reporting(), app.make_context("mlnb", list(arguments)) as context:
            app.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "mlnb"
        return _fail(f"{error.format_message()} See '{command} --help'.", 2)
    except MlnbError as error:
        return _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except MemoryError:
        return _fail("out of memory; training takes less with a lower --max-memory", 1)
    return 0


def _fail(message: str, status: int) -> int:
    say(f"mlnb: error: {message}")
    return status
