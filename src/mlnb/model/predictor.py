"""Documents through the decoder, or through the sources and the ranker, to predictions."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from mlnb.decoding.answers import Decision, Selection, answer
from mlnb.decoding.workspace import workspace
from mlnb.documents import Documents, Strings
from mlnb.model.requests import Request
from mlnb.parts import Parts
from mlnb.predictions import PredictionBatch
from mlnb.ranking.ranker import rank
from mlnb.ranking.source import Source
from mlnb.ranking.sources.naive_bayes import NaiveBayes
from mlnb.runtime.threads import ordered_map
from mlnb.runtime.types import Bools, Longs
from mlnb.text.terms import terms_of
from mlnb.training.tally import check_kind

Result = TypeVar("Result")
# Each source, with what it explains its candidates from.
Traces = list[tuple[Source, Any]]

# A piece's postings and evidence should stay in the processor's cache between the stages.
_PIECE_POSTINGS = 600_000
_UNLIMITED_POSTINGS = 50_000
# Explains the answers of a model without a ranker.
_NAIVE_BAYES = NaiveBayes({})


class Predictor:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    @functools.cached_property
    def shown_names(self) -> Strings | None:
        """The name to show for each label: its first, or else the label itself."""
        names = self.parts.names
        if names is None or (np.diff(names.offsets).min() > 0 and not np.any(names.data == ord("\t"))):
            return names
        return Strings.of(
            own.partition("\t")[0] or label for label, own in zip(self.parts.labels, names, strict=True)
        )

    @property
    def _has_feature_zero(self) -> bool:
        # Mixing leaves the key 0 as it is, so it sorts first.
        return 0 in self.parts.index.vocabulary.keys[:1]

    def decide(self, documents: Documents, request: Request) -> tuple[Decision, Traces]:
        """Each document's scored candidates."""
        parts, (decoder, selection, allowed, top_k, _) = self.parts, request
        terms, _ = terms_of(documents.content, parts.settings)
        if parts.ranker is None:
            shortlist = decoder.shortlist(terms, allowed, top_k)
            traces: Traces = [(_NAIVE_BAYES, (shortlist.queries, shortlist.ratios))]
            return decoder.decide(shortlist, selection.only_chosen), traces
        candidates, traces = parts.sources.gather(decoder, terms, allowed, max(top_k, selection.fewest))
        return rank(parts.ranker, candidates, decoder.prior.log_frequencies), traces

    def select(
        self, documents: Documents, decision: Decision, selection: Selection, allowed: Bools
    ) -> tuple[PredictionBatch, Longs]:
        """The predictions, and the index of each predicted label among the decision's candidates."""
        labels = self.parts.labels
        answers, places = answer(decision, selection, allowed, workspace(len(labels)))
        return PredictionBatch(*answers, labels, self.shown_names, documents.ids, documents.first_row), places

    def in_pieces(
        self, work: Callable[[Documents], Result], batches: Iterable[Documents], request: Request
    ) -> Iterator[Result]:
        settings = request.decoder.settings
        load = (settings.posting_budget or _UNLIMITED_POSTINGS) + request.top_k
        rows = min(
            max(_PIECE_POSTINGS // (load if settings.reverse_index else load + len(self.parts.labels)), 1),
            256,
        )

        def pieces(run: Iterable[Documents]) -> Iterator[Documents]:
            for batch in run:
                check_kind(batch, self.parts.is_text)
                if batch.may_have_row_numbers and not self._has_feature_zero:
                    from mlnb.formats.readers.row_numbers import without_feature_zero

                    batch = without_feature_zero(batch)
                if len(batch) <= rows:
                    yield batch
                else:
                    yield from (batch.slice(first, first + rows) for first in range(0, len(batch), rows))

        for run in _runs(batches):
            yield from ordered_map(work, pieces(run), request.threads)


def _runs(batches: Iterable[Documents]) -> Iterator[Iterable[Documents]]:
    """Group batches into runs that threads may read ahead in.

    A live batch is a run of its own, since the next may come only after its answers.
    """
    for live, group in itertools.groupby(batches, lambda batch: batch.live):
        yield from ([batch] for batch in group) if live else [group]  # noqa: B031
