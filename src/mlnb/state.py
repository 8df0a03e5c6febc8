"""All that a model consists of."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Keys
from mlnb.labels import NO_NAMES, LabelNames, first_names, language_tag, variants_of
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.index import Index
from mlnb.ranking.candidates import Sources
from mlnb.ranking.exact import NO_EXACT_ANSWERS, ExactAnswers
from mlnb.ranking.ranker import Ranker
from mlnb.ranking.thresholds import Validation
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.vocabulary import ConceptScheme


class TrainingConfiguration(NamedTuple):
    """What the user gave besides documents."""

    settings: Settings
    # The settings that the user chose, which calibration leaves alone.
    pinned: frozenset[str]
    names: LabelNames
    hierarchy: Hierarchy
    scheme: ConceptScheme | None = None
    # Labels that the user has dropped.
    dropped: frozenset[str] = frozenset()
    # Those that were named in training, for tables that have no usual ones.
    text_columns: tuple[str, ...] = ()


class Sizes(NamedTuple):
    """Facts about the counts that outlive them in a slim model."""

    documents: int
    counts: int
    pruned_counts: int


class WholeTexts(NamedTuple):
    """Of some stored documents, to fit the ranker again on. They are in the order of their text keys."""

    keys: Keys
    texts: Strings


NO_WHOLE_TEXTS = WholeTexts(np.zeros(0, np.uint64), Strings.blank(0))
# A journal's id, and the number of the last of its entries that the model has.
JournalMark = tuple[str, int]


@dataclass(frozen=True)
class ModelState:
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
    # Without `settings.ranker` there are no sources, and the next two are None.
    sources: Sources
    ranker: Ranker | None
    document_ids: Strings | None
    # The fingerprint of the stemmer that it was trained with; empty if there was none, or it is not known.
    stemmer: str
    # That of the file that it was loaded from, if any.
    format_version: int | None = None
    exact_answers: ExactAnswers = NO_EXACT_ANSWERS
    # The model's documents when the ranker was fitted; 0 if that is unknown, or it was on development ones.
    fitted_at: int = 0
    whole_texts: WholeTexts = NO_WHOLE_TEXTS
    journal_mark: JournalMark | None = None
    # From when the ranker, or the decoder's weights, were last fitted.
    validation: Validation | None = None
    # As in `TrainingConfiguration`.
    scheme: ConceptScheme | None = None
    dropped: frozenset[str] = frozenset()
    text_columns: tuple[str, ...] = ()

    @functools.cached_property
    def shown_names(self) -> Strings | None:
        """The name to show for each label: its first, or else the label itself."""
        return None if self.names is None else first_names(self.labels, self.names)

    @property
    def languages(self) -> list[str]:
        """Those in which it has names, the one that it shows first."""
        scheme = self.scheme
        if scheme is None:
            return [language_tag(self.settings.language)] if self.settings.language else []
        return list(dict.fromkeys([*variants_of(scheme.language, scheme.languages), *scheme.languages]))

    @property
    def encoder_fingerprint(self) -> str | None:
        return next(
            (each.parameters["fingerprint"] for each in self.sources.members if each.name == "embeddings"),
            None,
        )

    def slim(self) -> "ModelState":
        return replace(self, counts=None, format_version=None, whole_texts=NO_WHOLE_TEXTS)

    def configuration(self) -> TrainingConfiguration:
        names = NO_NAMES
        if self.names is not None:
            names = LabelNames(self.labels, self.names).take(np.flatnonzero(np.diff(self.names.offsets)))
            # An overlay's new labels stand after the base's, wherever they sort.
            names = names.in_order()
        return TrainingConfiguration(
            self.settings, self.pinned, names, self.hierarchy, self.scheme, self.dropped, self.text_columns
        )
