"""Every failure that mlnb reports on purpose, and quoting users' text safely in messages."""

import importlib
import re
from types import ModuleType

# Control characters but tab and line feed, direction overrides, and the undecodable bytes of a file name.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Part of ordinary right-to-left text, but in a message they would reorder the words around a value.
_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f]")
_MESSAGE_CHARACTERS = 1000
_WORD_CHARACTERS = 200
_LONG_WORD = re.compile(rf"(?<!\S)\S{{{_WORD_CHARACTERS},}}")


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey. The spelling is JSON's, so JSON stays valid."""
    return _UNSAFE.sub(_escape, text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def quoted(value: object) -> str:
    """A user's value, fit for a message: short, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def short_line(text: str, length: int = _MESSAGE_CHARACTERS) -> str:
    """Return one escaped line of at most `length` characters. A second call changes nothing.

    Long words lose their middles first, and then the whole does: a message starts with the place of a
    fault, and ends with its cause or remedy.
    """
    if len(text) > length:
        text = _LONG_WORD.sub(lambda word: _without_middle(word[0], _WORD_CHARACTERS), text)
    # Cut before escaping, to spare the work, and after, since escapes are longer.
    escaped = _DIRECTION_MARKS.sub(_escape, one_line(_without_middle(text, length)))
    return _without_middle(escaped, length)


def _escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


def _without_middle(text: str, length: int) -> str:
    kept = (length - len("[...]")) // 2
    return text if len(text) <= length else f"{text[:kept]}[...]{text[-kept:]}"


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
