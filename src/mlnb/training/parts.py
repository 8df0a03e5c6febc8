"""All that a model consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlnb.counting.counts import Counts
from mlnb.documents import Strings
from mlnb.index.hierarchy import Hierarchy
from mlnb.index.labels import Index
from mlnb.ranking.evidence import Sources
from mlnb.ranking.ranker import Ranker
from mlnb.settings import Settings


class Recipe(NamedTuple):
    """What the user gave besides documents."""

    settings: Settings
    # The settings that the user chose, which calibration leaves alone.
    pinned: frozenset[str]
    names: Mapping[str, Sequence[str]]
    hierarchy: Hierarchy


class Sizes(NamedTuple):
    """Facts about the counts that outlive them in a slim model."""

    documents: int
    counts: int
    pruned_counts: int


@dataclass(frozen=True)
class Parts:
    settings: Settings
    pinned: frozenset[str]
    is_text: bool
    sizes: Sizes
    labels: Strings
    # Per label, the names that it was given with tabs between; None if no label has any.
    names: Strings | None
    hierarchy: Hierarchy
    index: Index
    # None in a slim model.
    counts: Counts | None
    # These three are there if `settings.ranker`.
    sources: Sources | None
    ranker: Ranker | None
    document_ids: Strings | None

    def recipe(self) -> Recipe:
        named = zip(self.labels, self.names or (), strict=False)
        names = {label: joined.split("\t") for label, joined in named if joined}
        return Recipe(self.settings, self.pinned, names, self.hierarchy)


def joined_names(labels: Strings, names: Mapping[str, Sequence[str]]) -> Strings | None:
    if not names:
        return None
    return Strings.of(map(_joined, map(names.get, labels)))


def _joined(names: Sequence[str] | None) -> str:
    if not names:
        return ""
    return (
        names[0].replace("\t", " ")
        if len(names) == 1
        else "\t".join(name.replace("\t", " ") for name in names)
    )
