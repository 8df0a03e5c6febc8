"""What an update is asked to do, and what it did."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mlnb.arrays import Longs
from mlnb.errors import quoted
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.training.blocks import Labelled
from mlnb.update.ledger import NO_ROWS
from mlnb.vocabulary import ConceptScheme

_LABELS_NAMED = 3


class Edit(NamedTuple):
    """Rows are forgotten and labels dropped first, then documents and names are added, then labels merged."""

    # None if no documents were given.
    batches: Iterable[Documents] | None = None
    replaces: bool = False
    forgotten: Longs = NO_ROWS
    names: Mapping[str, Sequence[str]] = {}
    dropped: frozenset[str] = frozenset()
    merged: Sequence[tuple[str, str]] = ()
    hierarchy: Hierarchy | None = None
    dev: Labelled | None = None
    # A newer vocabulary, and those of `dropped` that it has done away with.
    scheme: ConceptScheme | None = None
    obsolete: frozenset[str] = frozenset()

    @property
    def is_empty(self) -> bool:
        has_any = len(self.forgotten) or self.names or self.dropped or self.merged or self.scheme
        return not has_any and self.batches is None and self.hierarchy is None and self.dev is None


class RemovedDocument(NamedTuple):
    # None if it had only a row number.
    id: str | None
    labels: list[str]
    is_exact: bool
    # The number of the given document that replaced it, if that has the same text.
    same_text_as: int | None


class Changes(NamedTuple):
    # A document that replaced others is not among those added.
    added: int = 0
    replaced: int = 0
    forgotten: int = 0
    new_labels: Sequence[str] = ()
    merged_labels: Sequence[str] = ()
    dropped_labels: Sequence[str] = ()
    # The ids of the given documents that a later one of them replaced.
    overruled: Sequence[str] = ()
    # These two are only for changes that went to the overlay and replaced.
    ids: Sequence[str] = ()
    removed: Sequence[RemovedDocument] = ()

    def summary(self) -> str:
        documents = f"{self.added:,} added, {self.replaced:,} replaced, {self.forgotten:,} forgotten"
        kinds = {"new": self.new_labels, "merged": self.merged_labels, "dropped": self.dropped_labels}
        labels = ", ".join(f"{len(own):,} {kind}{_some_of(own)}" for kind, own in kinds.items())
        return f"documents: {documents}; labels: {labels}"

    def warn_of_revived(self, dropped: frozenset[str]) -> None:
        if revived := sorted(dropped.intersection(self.new_labels)):
            log.warning(
                f"taught {len(revived):,} of the labels again that were dropped earlier{_some_of(revived)}"
            )


def _some_of(labels: Sequence[str]) -> str:
    named = [*map(quoted, labels[:_LABELS_NAMED]), *["..."] * (len(labels) > _LABELS_NAMED)]
    return f" ({', '.join(named)})" if named else ""
