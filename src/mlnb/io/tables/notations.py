"""Parses a cell that spells a list or an object, as a programming language or a database prints it.

One grammar covers them: an optional name, a bracket, and items or pairs between commas or spaces.
"""

import ast
import contextlib
import json
import re
import warnings
from typing import Any, NamedTuple

from mlnb.io.tables.labels import Number

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NAME = r"(?:new |#<|\[\])?[%@#$]?(?:[A-Za-z_][\w.]*(?:!|<\w+>|\[\] ?)?|Set: |(?i:array)\s+)?"
# For Arrow: no other cell needs parsing.
MAY_BE_SPELT = rf"""^\s*(?:{_NAME}[\[({{]|['"<]|a:\d+:|-[- ])"""

_SIMPLE_LIST = re.compile(r"""\[(?:(['"])[^'"\\]*+\1(?:[, ]+|(?=\])))*\]""")
_OPENING = re.compile(rf"({_NAME})([\[({{])")
_CLOSING = {"[": "]", "(": ")", "{": "}"}
_STRING = re.compile(r"""[ubrNE@:]?('(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.)*+")""", re.DOTALL)
_NUMBER = r"-?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_WORD = re.compile(r"""(?!['"])(?:(?!=>| -> )[^,()\[\]{}])++""")
_SCALARS = re.compile(rf"(?:(?:{_NUMBER}|True|False|:\w++)(?:\s++|$))++")
_KEY = re.compile(r"""([\w.-]++(?: [\w.-]++)*+)(?= ?=|:[\s'"\[{])""")
_ARROW = re.compile(r"\s*+(?:=>|->|[:=])\s*+")
_GAP = re.compile(r"[\s,;]*+")
# SQL's cast, or the end of Ruby's #<Set: {}>.
_ENDING = re.compile(r"(?:::[\w ]+\[\]|>)?")
# Before unquoted items, any other name is part of a label: `Python(language)`.
_COLLECTION = re.compile(
    r"(?:new )?(?:[A-Z]\w*(?:Array|List|Set|Seq|Map)"
    r"|(?i:array(?:buffer|seq)?|buffer|list|(?:frozen)?set|seq|vector|map)"
    r"|c|Row|Counter|tensor|tuple|character|integer|Index|dict_keys"
    r"|\w+Of|(?:np|numpy)\.\w+|\w+\.of|vec!|%[wi]|qw|[@#]|)\s*"
)
_CONSTANTS = {"true": True, "false": False, **dict.fromkeys(["null", "none", "nil", "nan", "<na>"])}
# Notations outside the grammar: a pattern for the whole cell, and one for each item.
_FLAT = {
    "angles": (r"(?:<[^<>]++>)++", r"<([^<>]++)>"),
    "brackets": (r"""(?:\[[^\[\]'",]++\] ?){2,}+""", r"\[([^\]]++)\]"),
    "php": (r'a:\d++:\{(?:i:\d++;(?:s:\d++:"[^"]*+"|i:\d++);)*+\}', r'i:\d+;(?:s:\d+:"([^"]*)"|i:(\d+));'),
    "print_r": (r"Array\s*+\((?:\s*+\[\d++\] => [^\[\]()]++)++\)", r"=> ([^\[\]()]+)"),
    "yaml": (r"(?:---\s*+|(?=.*+\n))(?:- .++\n?)++", r"""(?m)- (?:'(.*)'\r?$|"(.*)"\r?$|(.+))"""),
}
_DEEPEST = 20


class Spelt(NamedTuple):
    """A cell's value. It is not `certain` if the cell may as well be one label, such as `(none)`."""

    value: Any
    notation: str
    certain: bool


class _Word(str):
    """An item without quotes."""

    __slots__ = ()


def parse(cell: str) -> Spelt | None:
    """The list or dict in a cell, or None if it spells neither. Raises ValueError for a broken one.

    >>> [parse(cell).value for cell in ['c("oak", "elm")', "{oak,elm}", "<oak><elm>"]]
    [['oak', 'elm'], ['oak', 'elm'], ['oak', 'elm']]
    """
    cell = cell.strip()
    if _SIMPLE_LIST.fullmatch(cell):
        # The commonest kind, at a fraction of the parser's cost.
        return Spelt(re.split("""['"]""", cell)[1::2], "[", True)
    for notation, (whole, item) in _FLAT.items():
        if re.fullmatch(whole, cell):
            items = ["".join(found.groups("")) for found in re.finditer(item, cell)]
            return Spelt(items, notation, notation != "angles" or len(items) > 1)
    if cell.startswith(("'", '"')):
        return _quoted_items(cell)
    if not (opening := _OPENING.match(cell)):
        return None
    parser = _NotationParser(cell)
    with contextlib.suppress(ValueError, SyntaxError):
        value = parser.value(0)
        if _ENDING.fullmatch(cell, parser.at):
            name, inner = opening[1].strip(), cell[opening.end() : -1]
            has_syntax = re.search("""[,'"[=]|->|: """, inner) or name.startswith(("%", "qw", "character"))
            is_bare = not name.isidentifier() and (opening[2] == "[" or not inner)
            return Spelt(value, name + opening[2], bool(has_syntax or is_bare or cell == "set()"))
    if cell[0] + cell[-1] in ("[]", "{}"):
        # Without quotes, labels may hold brackets of their own.
        items = [item.strip() for item in cell[1:-1].split(",")]
        if not any(item.startswith(("'", '"', "[", "{")) or item.endswith(("...", "]")) for item in items):
            return Spelt(items, cell[0], cell[0] == "[" or len(items) > 1)
    if re.fullmatch(r"""(?s)\[.*\]|\(\s*['"].*\)|\{\s*['"].*\}|\[\s*(?:\{\s*)?['"].*""", cell):
        raise ValueError("a broken list")
    return None


def _quoted_items(cell: str) -> Spelt | None:
    """`"oak", "elm"`: a list that has lost its brackets."""
    if re.fullmatch(rf"(?:(?:{QUOTED})(?:[\s,;]++|$))++", cell):
        with contextlib.suppress(ValueError, SyntaxError):
            items = list(map(_unquoted, re.findall(QUOTED, cell)))
            return Spelt(items, "quotes", len(items) > 1)
    return None


class _NotationParser:
    def __init__(self, cell: str) -> None:
        self._cell = cell
        self.at = 0

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._cell, self.at):
            self.at = found.end()
        return found

    def value(self, depth: int) -> Any:
        if string := self._take(_STRING):
            return _unquoted(string[1])
        if depth < _DEEPEST and (opening := self._take(_OPENING)):
            return self._collection(opening[1], opening[2], depth)
        if (word := self._take(_WORD)) and not word[0].rstrip().endswith("..."):
            return _Word(word[0].strip())
        raise ValueError("expected an item")

    def _collection(self, name: str, bracket: str, depth: int) -> Any:
        items, pairs = [], {}
        while self._take(_GAP) and not self._cell.startswith(_CLOSING[bracket], self.at):
            key = None if bracket == "[" else self._take(_KEY)
            item = key[1] if key else self.value(depth + 1)
            if self._take(_ARROW):
                pairs[str(item).removeprefix(":")] = _constant(self.value(depth + 1))
            elif isinstance(item, _Word) and not re.match(r"[,)\]}]", self._cell[self.at : self.at + 1]):
                raise ValueError("a bracket within a label")
            else:
                items.append(item)
        self.at += 1
        has_words = any(isinstance(item, _Word) for item in items) or not (items or depth)
        if (has_words and not _COLLECTION.fullmatch(name)) or (items and pairs and not name):
            raise ValueError("a label with brackets")
        if pairs and not items:
            is_indexed = list(pairs) == list(map(str, range(len(pairs))))
            has_names = all(type(value) is str for value in pairs.values())
            return list(pairs.values()) if is_indexed and has_names else pairs
        # Pairs beside items are options, such as dtype=object.
        items = [] if name in ("character", "integer") else _resolved(items, name, bracket)
        # A call around one value only names its type: array([...]), np.str_('oak').
        is_wrapper = name and len(items) == 1 and isinstance(items[0], list | dict)
        return items[0] if is_wrapper or (depth and name.startswith("np.") and len(items) == 1) else items


def _resolved(items: list[Any], name: str, bracket: str) -> list[Any]:
    """The items, with what the unquoted ones stand for."""
    words = [item for item in items if isinstance(item, _Word)]
    if len(items) == len(words) == 1 and (name in ("%w", "%i", "qw") or _SCALARS.fullmatch(words[0])):
        items = words = list(map(_Word, words[0].split()))
    if words and all(re.fullmatch(r":\w+", word) for word in words):
        return [item[1:] if isinstance(item, _Word) else item for item in items]
    if name == "c":
        items = [re.sub(r"^(\d+)L$|^NA$", r"\1", item) if isinstance(item, _Word) else item for item in items]
    if any(type(_constant(word)) is str for word in words):
        # Among unquoted labels, `None` is one more, except in PostgreSQL's braces.
        return [item for item in items if not (bracket == "{" and isinstance(item, _Word) and item == "NULL")]
    return [item for item in items if not isinstance(item, _Word) or _constant(item) is not None]


def _constant(value: Any) -> Any:
    if not isinstance(value, _Word):
        return value
    return Number(value) if re.fullmatch(_NUMBER, value) else _CONSTANTS.get(value.lower(), str(value))


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1].replace("''", "'") if item[0] == "'" else item[1:-1]
    with contextlib.suppress(ValueError):
        return str(json.loads(item))
    with warnings.catch_warnings(action="ignore"):
        return str(ast.literal_eval(item))
