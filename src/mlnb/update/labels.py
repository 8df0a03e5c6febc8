"""A model's labels while an overlay adds and retires some. Callers see them sorted, whatever their ids."""

import bisect
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from mlnb.arrays import Bools, Ids, Longs
from mlnb.labels import LabelNames
from mlnb.naive_bayes.counts import inverse_of, joined_names, label_ids
from mlnb.state import ModelState
from mlnb.strings import Strings


@dataclass(frozen=True, eq=False)
class LabelTable:
    """Models share one until their labels differ, and so share what it has worked out."""

    base: ModelState
    # The names of each new label. Their ids follow the base's, in this order.
    new: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Those that lost their last document and have no name.
    retired: frozenset[int] = frozenset()

    @property
    def id_count(self) -> int:
        return len(self.base.labels) + len(self.new)

    @functools.cached_property
    def _new_ids(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.new, len(self.base.labels))}

    def find(self, label: str) -> int:
        """The label's id, even if it is retired, or -1."""
        labels = self.base.labels
        place = bisect.bisect_left(labels, label)
        return place if place < len(labels) and labels[place] == label else self._new_ids.get(label, -1)

    def lacking(self, labels: Collection[str]) -> list[str]:
        """Those of these labels that are not in use, sorted."""
        return sorted(compress(labels, label_ids(labels, self.sorted) < 0))

    @functools.cached_property
    def order(self) -> Longs | None:
        """The ids of the labels in use, sorted by label. None if that is all ids in their order."""
        if not (self.new or self.retired):
            return None
        new, labels = sorted(self.new), self.base.labels
        places = [bisect.bisect_left(labels, label) for label in new]
        order = np.insert(np.arange(len(labels)), places, [self._new_ids[label] for label in new])
        return order[self.in_use[order]] if self.retired else order

    @functools.cached_property
    def ranks(self) -> Ids | None:
        """Each id's place in `sorted`."""
        return None if self.order is None else inverse_of(self.order, self.id_count)

    @functools.cached_property
    def in_use(self) -> Bools:
        in_use = np.ones(self.id_count, np.bool_)
        in_use[list(self.retired)] = False
        return in_use

    @functools.cached_property
    def by_id(self) -> Strings:
        return Strings.join([self.base.labels, Strings.of(self.new)]) if self.new else self.base.labels

    @functools.cached_property
    def names_by_id(self) -> Strings | None:
        """As `ModelState.names`."""
        names, new = self.base.names, joined_names(Strings.of(self.new), LabelNames.of(self.new))
        if new is None or (names is None and not len(new.data)):
            return names
        return Strings.join([Strings.blank(len(self.base.labels)) if names is None else names, new])

    @functools.cached_property
    def sorted(self) -> Strings:
        return self.by_id if self.order is None else self.by_id.take(self.order)

    @functools.cached_property
    def shown_names(self) -> Strings | None:
        """For each of `sorted`."""
        names = self.base.shown_names
        if self.order is None or self.names_by_id is None:
            return names
        new = Strings.of(own[0].replace("\t", " ") if own else label for label, own in self.new.items())
        return Strings.join([self.base.labels if names is None else names, new]).take(self.order)

    @functools.cached_property
    def notations(self) -> Strings | None:
        """For each of `sorted`; blank where it has none."""
        return None if self.base.scheme is None else self.base.scheme.notations_of(self.sorted)

    @functools.cached_property
    def _translations(self) -> dict[str, Strings]:
        return {}

    def shown_in(self, language: str) -> Strings | None:
        """`shown_names` in one of `ModelState.languages`, where there are such; for "" the usual ones."""
        if not language or (scheme := self.base.scheme) is None:
            return self.shown_names
        if language not in self._translations:
            self._translations[language] = scheme.shown_in(
                language, self.sorted, self.shown_names or self.sorted
            )
        return self._translations[language]
