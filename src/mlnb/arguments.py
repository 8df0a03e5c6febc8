"""Messages are written with the command's flags. A Python caller reads the arguments' names instead."""

import contextlib
import re
import threading
from collections.abc import Iterator

# Only `mlnb.read` takes these.
READING = frozenset(
    {"format", "encoding", "label_separator", "arff_labels", "feature_zero", "skip_bad_rows"}
    | {"max_document_bytes", "max_document_labels", "max_json_depth"}
)
_SWITCHES = ("skip_bad_rows", "replace", "closed_vocabulary")
_RENAMED = {"drop_label": "drop_labels", "merge_label": "merge_labels", "forget_file": "forget"}
_COMMAND_ONLY = ("to", "keep_column", "learn", "cors", "allowed_host", "help")

_QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")"""
# What tells a value from the sentence's next word: quotes, digits, a dot inside, or being a known choice.
_CHOICE = r"none|space|keep|ignore|skip|negative|\w+(?:\.\w+)+|(?<=--format )(?!and\b|or\b|overrules)[a-z]+"
_FLAG_OR_QUOTED = re.compile(
    rf"{_QUOTED}|(?<![^\s(])--(?P<flag>[a-z]++(?:-[a-z]++)*+)(?![\w/]|\.\w)"
    rf"(?: (?:(?P<literal>{_QUOTED}|\d+\b)|(?P<word>{_CHOICE})\b))?"
)

_in_command = threading.Event()


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """While a command runs, the messages of all threads keep their flags."""
    outer = _in_command.is_set()
    _in_command.set()
    try:
        yield
    finally:
        if not outer:
            _in_command.clear()


def for_the_caller(message: str) -> str:
    """In Python, `--id-column 'key'` becomes `id_column='key'`. Quoted text stays as it is."""
    if "--" not in message or _in_command.is_set():
        return message
    return _FLAG_OR_QUOTED.sub(_as_argument, message)


def _as_argument(found: re.Match[str]) -> str:
    name = (found["flag"] or "").replace("-", "_")
    if not name or name in _COMMAND_ONLY:
        return found[0]
    name, rest = _RENAMED.get(name, name), ""
    value = found["literal"] or (found["word"] and repr(found["word"]))
    if name in _SWITCHES:
        value, rest = "True", found[0].removeprefix(f"--{found['flag']}")
    if name in READING:
        return f"mlnb.read(..., {name}={value or '...'}){rest}"
    return f"{name}={value}{rest}" if value else name
