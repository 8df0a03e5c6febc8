"""Documents through the decoder, or through the sources and the ranker, to predictions."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from mlnb.arrays import Bools, Longs, Vectors, offsets_of, row_numbers
from mlnb.model.requests import Request
from mlnb.naive_bayes.answers import Decision, Selection, answer
from mlnb.naive_bayes.examples import text_keys_of
from mlnb.naive_bayes.search import workspace
from mlnb.predictions import PredictionBatch
from mlnb.ranking.ranker import score_candidates
from mlnb.ranking.source import Trace
from mlnb.ranking.sources.naive_bayes import NaiveBayes
from mlnb.records import Documents
from mlnb.storage.model_file import Origin
from mlnb.strings import Strings
from mlnb.text.encoder import Encoder, encoder_of
from mlnb.text.terms import Terms, terms_of
from mlnb.threads import ordered_map
from mlnb.training.statistics import check_kind
from mlnb.update.state import Overlay

Result = TypeVar("Result")

# A piece's postings and evidence should stay in the processor's cache between the stages.
_PIECE_POSTINGS = 600_000
_UNLIMITED_POSTINGS = 50_000
_MOST_ROWS = 256
# Explains the answers of a model without a ranker.
_NAIVE_BAYES = NaiveBayes({})
_IS_LIVE = operator.attrgetter("live")


class Judged(NamedTuple):
    """Each document's scored candidates, what explains them, and which documents were corrected, if any."""

    decision: Decision
    traces: list[Trace]
    is_corrected: Bools | None = None


class Predictor:
    def __init__(self, overlay: Overlay, files: Origin) -> None:
        self.parts, self.labels, self._files = overlay.live, overlay.labels, files

    @functools.cached_property
    def _has_feature_zero(self) -> bool:
        self._files.check()
        # Mixing leaves the key 0 as it is, so it sorts first.
        index = self.parts.index
        return 0 in index.vocabulary.keys[:1] or 0 in index.new_words.vocabulary.keys[:1]

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return encoder_of(self.parts.settings, self.parts.encoder_fingerprint)

    def _vectors_of(self, documents: Documents, threads: int) -> Vectors:
        if documents.vectors is not None:
            return documents.vectors
        assert isinstance(documents.content, Strings)
        return self._encoder.encode(list(documents.content), threads)

    def decide(self, documents: Documents, request: Request, terms: Terms | None = None) -> Judged:
        """`terms` are those of the documents, if the caller has them already."""
        parts, (decoder, selection, allowed, top_k, *_) = self.parts, request
        if terms is None:
            terms, _ = terms_of(documents.content, parts.settings)
        if parts.settings.encoder:
            terms = terms._replace(vectors=self._vectors_of(documents, request.threads))
        if parts.ranker is None:
            decision, trace = decoder.decode(terms, allowed, top_k, selection.only_chosen)
            return Judged(decision, [Trace(_NAIVE_BAYES, trace)])
        ranker, wanted, exact = parts.ranker, max(top_k, selection.fewest), parts.exact_answers
        corrected = exact.look_up(text_keys_of(terms, documents.content)) if exact else None
        required = corrected and corrected.labels
        judged = Judged(*score_candidates(parts.sources, ranker, decoder, terms, allowed, wanted, required))
        if corrected is None:
            return judged
        return Judged(corrected.imposed_on(judged.decision), judged.traces, corrected.rows)

    def select(
        self, documents: Documents, judged: Judged, selection: Selection, allowed: Bools, language: str = ""
    ) -> tuple[PredictionBatch, Longs]:
        """The predictions, and the index of each predicted label among the candidates."""
        decision, table = judged.decision, self.labels
        if table.retired:
            allowed = allowed & table.in_use if len(allowed) else table.in_use
        (offsets, labels, scores), places = answer(decision, selection, allowed, workspace(table.id_count))
        if judged.is_corrected is not None and selection.only_chosen:
            # A corrected set is not made up to the fewest labels.
            kept = decision.chosen[places] | ~judged.is_corrected[row_numbers(offsets)]
            offsets, labels, scores, places = (
                offsets_of(kept)[offsets],
                labels[kept],
                scores[kept],
                places[kept],
            )
        if table.ranks is not None:
            labels = table.ranks[labels]
        tables, rows = (table.sorted, table.shown_in(language)), (documents.ids, documents.first_row)
        return PredictionBatch(offsets, labels, scores, *tables, *rows, table.notations), places

    def answer_one(self, text: Strings, request: Request) -> PredictionBatch:
        """One text's labels, without the cost of a stream of pieces."""
        check_kind(documents := Documents.unlabelled(text), self.parts.is_text)
        self._files.check()
        judged = self.decide(documents, request)
        return self.select(documents, judged, request.selection, request.allowed, request.language)[0]

    def in_pieces(
        self, work: Callable[[Documents], Result], batches: Iterable[Documents], request: Request
    ) -> Iterator[Result]:
        """Apply `work` to the documents, a few hundred at a time and in order, on the request's threads."""

        if self.parts.settings.encoder:
            # Loaded here, so that its errors come before any document is read.
            _ = self._encoder

        def checked_work(piece: Documents) -> Result:
            self._files.check()
            try:
                return work(piece)
            finally:
                # The file may have been overwritten meanwhile. One text is over too soon for that to pay.
                if len(piece) > 1:
                    self._files.check()

        return ordered_map(checked_work, self._pieces(batches, request), request.threads, pauses=_IS_LIVE)

    def _pieces(self, batches: Iterable[Documents], request: Request) -> Iterator[Documents]:
        settings = request.decoder.settings
        postings = (settings.posting_budget or _UNLIMITED_POSTINGS) + request.top_k
        if not settings.reverse_index:
            postings += len(self.parts.labels)
        rows = min(_PIECE_POSTINGS // postings or 1, _MOST_ROWS)
        for batch in batches:
            check_kind(batch, self.parts.is_text)
            if batch.may_have_row_numbers and not self._has_feature_zero:
                from mlnb.io.readers.sparse import without_feature_zero

                batch = without_feature_zero(batch)
            if len(batch) <= rows:
                yield batch
            else:
                yield from (batch.slice(first, first + rows) for first in range(0, len(batch), rows))
