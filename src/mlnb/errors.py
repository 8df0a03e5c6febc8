"""Every failure that mlnb reports on purpose."""

import importlib
from types import ModuleType

from mlnb.arguments import for_the_caller
from mlnb.escaping import short_line


class MlnbError(Exception):
    """The base of all mlnb's errors. The message is complete and fit to show to a user.

    >>> try:
    ...     mlnb.load("missing.mlnb")
    ... except mlnb.MlnbError as error:
    ...     print(error)
    missing.mlnb: ...
    """

    def __init__(self, *args: object) -> None:
        # A message may quote a file's name or a value, of any length and with any characters.
        super().__init__(*(short_line(each) if isinstance(each, str) else each for each in args))

    def __str__(self) -> str:
        # Not sooner: an error may travel from a cluster's worker to a command.
        return for_the_caller(super().__str__())


class DataError(MlnbError, ValueError):
    """Documents, labels or predictions that cannot be used."""


class ModelError(MlnbError):
    """A model that is missing, damaged, too new, or unable to do what was asked."""


class UsageError(MlnbError, ValueError):
    """A bad call: an unknown setting, a value out of range, a missing extra."""


class OutputError(MlnbError):
    """A file that could not be written. Whatever was there before is unchanged."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say in one line what to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UsageError(
            f"{purpose} needs the '{extra}' extra: run pip install '.[{extra}]' in mlnb's source folder"
        ) from None
