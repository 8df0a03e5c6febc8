"""Finding labels by a part of their names."""

import functools
import io
import itertools
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from mlnb.state import ModelState
from mlnb.strings import Strings

# Unicode has no decomposition for these.
_STROKED = str.maketrans("øłđħı", "oldhi")

# How well a name matches (0 is best), its length, and its label's id.
_Hit = tuple[int, int, int]


def _folded(text: str) -> str:
    """The text without case and accents, and with single spaces."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text).casefold().translate(_STROKED)
        text = "".join([letter for letter in letters if not unicodedata.combining(letter)])
    return " ".join(text.lower().split())


class _NameList:
    """The labels from `first` on and all their names, shortest first, as the lines of one string."""

    def __init__(self, parts: ModelState, first: int) -> None:
        count = len(parts.labels)
        names = Strings.blank(count - first) if parts.names is None else parts.names.slice(first, count)
        # By length, without a sort, which would hold the GIL throughout.
        by_length: dict[int, tuple[io.StringIO, array[int]]] = defaultdict(
            lambda: (io.StringIO(), array("i"))
        )
        for label, own, label_id in zip(
            parts.labels.slice(first, count), names, range(first, count), strict=True
        ):
            for name in map(_folded, [label, *own.split("\t")] if own else [label]):
                lines, owners = by_length[len(name)]
                lines.write(name + "\n")
                owners.append(label_id)
        self._owners, self._starts = array("i"), array("q", [1])
        for length, (_, owners) in sorted(by_length.items()):
            self._owners += owners
            self._starts.extend(islice(itertools.count(self._starts.pop(), length + 1), len(owners) + 1))
        self._text = "".join(["\n", *(by_length[length][0].getvalue() for length in sorted(by_length))])

    def hits(self, query: str, retired: Collection[int]) -> Iterator[_Hit]:
        """Each label that matches, once, best first."""
        literal, seen = re.escape(query), set(retired)
        # Each starts with literal text, for which `re` has a quick search.
        patterns = f"\n{literal}(?=\n)", f"\n{literal}", rf"{literal}(?<![^\W_]{literal})", literal
        for rank, pattern in enumerate(patterns if query else ["\n(?=.)"]):
            search, place = re.compile(pattern).search, 0
            while found := search(self._text, place):
                line = bisect_right(self._starts, found.end()) - 1
                if line == len(self._owners):
                    break
                place = self._starts[line + 1] - 1
                if (label_id := self._owners[line]) not in seen:
                    seen.add(label_id)
                    yield rank, place - self._starts[line], label_id


class LabelSearch:
    """Searches a model file's labels, and those that corrections have added to it."""

    def __init__(self, base: ModelState) -> None:
        self._base = base

    @functools.cached_property
    def _base_names(self) -> _NameList:
        return _NameList(self._base, 0)

    def find(self, live: ModelState, retired: Collection[int], text: str, limit: int) -> list[dict[str, str]]:
        """The best matches: a whole name, then its start, then a word's start, then any part."""
        lists, query = (self._base_names, _NameList(live, len(self._base.labels))), _folded(text)
        hits = sorted(hit for names in lists for hit in islice(names.hits(query, retired), limit))
        return [
            {"label": live.labels[label_id], "name": _shown_name(live, label_id)}
            for *_, label_id in hits[:limit]
        ]


def _shown_name(parts: ModelState, label_id: int) -> str:
    first_name = "" if parts.names is None else parts.names[label_id].partition("\t")[0]
    return first_name or parts.labels[label_id]
