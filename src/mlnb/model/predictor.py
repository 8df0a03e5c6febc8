"""The one way to predict: documents through the decoder, or through the sources and the ranker."""

import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mlnb.arrays import Bools, Longs, Ragged, Vectors
from mlnb.errors import UsageError, quoted
from mlnb.io.lists import label_collection
from mlnb.labels import variants_of
from mlnb.model.explanations import explanations_of
from mlnb.naive_bayes.answers import Decision, Selection, answer
from mlnb.naive_bayes.decoder import Decoder
from mlnb.naive_bayes.examples import text_keys_of
from mlnb.naive_bayes.search import ALL_ALLOWED, workspace
from mlnb.predictions import Predicted, PredictionBatch
from mlnb.ranking.exact import Corrected
from mlnb.ranking.ranker import score_candidates
from mlnb.ranking.source import Trace
from mlnb.ranking.sources.naive_bayes import NaiveBayes
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.settings import DESCRIPTIONS, Settings, changed, parse_value
from mlnb.state import ModelState
from mlnb.storage.model_file import Origin
from mlnb.strings import Strings
from mlnb.text.encoder import Encoder, encoder_of
from mlnb.text.terms import Terms, terms_of_records
from mlnb.threads import ordered_map, thread_count

Result = TypeVar("Result")

NO_LIMIT = 2**31
# A piece's postings and evidence should stay in the processor's cache between the stages.
_PIECE_POSTINGS = 600_000
_UNLIMITED_POSTINGS = 50_000
_MOST_ROWS = 256
_MOST_DECODERS = 16
# Explains the answers of a model without a ranker.
_NAIVE_BAYES = NaiveBayes({})
_IS_LIVE = operator.attrgetter("live")


class PredictorCache:
    """What a model's predictors share, since it is dear to make. Threads may fill it twice without harm."""

    def __init__(self, state: ModelState, origin: Origin) -> None:
        self.state, self.origin = state, origin
        self._decoders: dict[tuple[tuple[str, Any], ...], Decoder] = {}

    def decoder(self, changes: Mapping[str, Any]) -> Decoder:
        key = tuple(sorted(changes.items()))
        if (decoder := self._decoders.get(key)) is None:
            if fixed := [name for name in changes if DESCRIPTIONS[name].stage != "decode"]:
                raise UsageError(
                    f"{fixed[0]} is fixed when a model is trained; it cannot be set for prediction"
                )
            if len(self._decoders) >= _MOST_DECODERS:
                self._decoders = {}
            self.origin.check()
            decoder = self._decoders[key] = Decoder(self.state.index, changed(self.state.settings, changes))
        return decoder

    @functools.cached_property
    def encoder(self) -> Encoder:
        return encoder_of(self.state.settings, self.state.encoder_fingerprint)


class Ranked(NamedTuple):
    """Some documents with their chosen sets and their rankings, for measuring a model."""

    documents: Documents
    terms: Terms
    sets: PredictionBatch
    rankings: PredictionBatch


class _ScoredCandidates(NamedTuple):
    terms: Terms
    decision: Decision
    # What explains the candidates.
    traces: list[Trace]
    corrected: Corrected | None


class Predictor:
    """A model with the `options` of one call of `Model.predict`, checked."""

    def __init__(self, cache: PredictorCache, options: Mapping[str, Any], explains: bool = False) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        top_k, threshold = checked_top_k(given.pop("top_k", None)), given.pop("threshold", None)
        only, exclude, language = (given.pop(name, None) for name in ("only", "exclude", "language"))
        self._threads = thread_count(given.pop("threads", None))
        self._cache, self._state, self._explains = cache, cache.state, explains
        self._language = "" if language is None else _language_tag(cache.state, language)
        settings = {name: parse_value(name, value) for name, value in given.items()}
        if only is not None:
            # A narrow list's labels may stand far down the postings.
            settings.setdefault("posting_budget", 0)
        self._decoder = cache.decoder(settings)
        self.selection = _selection(cache.state, self._decoder.settings, top_k, threshold, settings)
        # Only the caller's own limit cuts a corrected set short.
        self._most_corrected = min(top_k or NO_LIMIT, int(settings.get("max_labels", NO_LIMIT)))
        self._top_k, self._gives_sets = top_k, threshold is None and not top_k
        # Sources propose the allowed labels. Of those, one that is out of use is scored but never given.
        self._allowed = self._selectable = _allowed(cache.state, only, exclude)
        if (labels := cache.state.labels).retired:
            self._selectable = self._allowed & labels.in_use if len(self._allowed) else labels.in_use

    def predict(self, documents: Documents) -> Predicted:
        """The answers to a few hundred documents at most."""
        _, decision, traces, corrected = self._score(documents, self._top_k)
        predictions, places = self._select(documents, decision, self.selection, corrected)
        if not self._explains:
            return Predicted(documents, predictions)
        explanations = explanations_of(self._state, documents, decision, traces, predictions, places)
        return Predicted(documents, predictions, explanations)

    def stream(self, batches: Iterable[Documents]) -> Iterator[Predicted]:
        """`predict` for any number of documents, in order and in constant memory."""
        return self._in_pieces(self.predict, batches, self._top_k)

    def rank(
        self, batches: Iterable[Documents], depth: int, all_candidates: bool = False
    ) -> Iterator[Ranked]:
        """`stream`, with rankings that are `depth` long or hold all the candidates that this depth takes."""
        ranking = Selection(False, 0.0, 0, NO_LIMIT if all_candidates else depth)

        def ranked(piece: Documents) -> Ranked:
            terms, decision, _, corrected = self._score(piece, depth)
            sets, _ = self._select(piece, decision, self.selection, corrected)
            return Ranked(piece, terms, sets, self._select(piece, decision, ranking, None)[0])

        return self._in_pieces(ranked, batches, depth)

    def predict_all(self, batches: Iterable[Documents]) -> PredictionBatch:
        if pieces := [each.predictions for each in self.stream(batches)]:
            return PredictionBatch.join(pieces)
        labels = self._state.labels
        return PredictionBatch.empty(labels.sorted, labels.shown_in(self._language), labels.notations)

    def _score(self, documents: Documents, at_least: int) -> _ScoredCandidates:
        state, decoder, exact = self._state, self._decoder, self._state.exact_answers
        documents.check_kind(state.is_text)
        self._cache.origin.check()
        terms = terms_of_records(documents, state.settings)
        if terms.fields is not None and not decoder.ignores_unknown_terms:
            terms = terms._replace(fields=terms.fields.where(state.index.has_words(terms.fields.keys)))
        if state.settings.encoder:
            terms = terms._replace(vectors=self._vectors_of(documents))
        if state.ranker is None:
            decision, trace = decoder.decode(terms, self._allowed, at_least, self.selection.only_chosen)
            return _ScoredCandidates(terms, decision, [Trace(_NAIVE_BAYES, trace)], None)
        corrected = exact.look_up(text_keys_of(terms, documents.content)) if exact else None
        at_least, required = max(at_least, self.selection.fewest), corrected and corrected.labels
        decision, traces = score_candidates(
            state.sources, state.ranker, decoder, terms, self._allowed, at_least, required
        )
        return _ScoredCandidates(
            terms, corrected.imposed_on(decision) if corrected else decision, traces, corrected
        )

    def _in_pieces(
        self, work: Callable[[Documents], Result], batches: Iterable[Documents], at_least: int
    ) -> Iterator[Result]:
        if self._state.settings.encoder:
            # Loaded here, so that its errors come before any document is read.
            _ = self._cache.encoder

        def checked_work(piece: Documents) -> Result:
            try:
                return work(piece)
            finally:
                # A mapped file may have been overwritten meanwhile.
                self._cache.origin.check()

        return ordered_map(checked_work, self._pieces(batches, at_least), self._threads, pauses=_IS_LIVE)

    def _pieces(self, batches: Iterable[Documents], at_least: int) -> Iterator[Documents]:
        settings, index = self._decoder.settings, self._state.index
        postings = (settings.posting_budget or _UNLIMITED_POSTINGS) + at_least
        if not settings.reverse_index:
            postings += len(self._state.labels)
        rows = min(_PIECE_POSTINGS // postings or 1, _MOST_ROWS)
        for batch in batches:
            # Mixing leaves the key 0 as it is, so it sorts first.
            if batch.may_have_row_numbers and 0 not in (
                *index.vocabulary.keys[:1],
                *index.new_words.vocabulary.keys[:1],
            ):
                from mlnb.io.readers.sparse import without_feature_zero

                batch = without_feature_zero(batch)
            if len(batch) <= rows:
                yield batch
            else:
                yield from (batch.slice(first, first + rows) for first in range(0, len(batch), rows))

    def _vectors_of(self, documents: Documents) -> Vectors:
        if documents.vectors is not None:
            return documents.vectors
        assert isinstance(documents.content, Strings)
        return self._cache.encoder.encode(list(documents.content), self._threads)

    def _select(
        self, documents: Documents, decision: Decision, selection: Selection, corrected: Corrected | None
    ) -> tuple[PredictionBatch, Longs]:
        """The predictions, and the index of each predicted label among the candidates."""
        table, most = self._state.labels, selection.most
        if corrected is not None:
            needed = min(len(corrected.labels.columns), self._most_corrected)
            selection = selection._replace(most=max(most, needed))
        (offsets, labels, scores), places = answer(
            decision, selection, self._selectable, workspace(len(table.by_id))
        )
        if corrected is not None:
            rows = Ragged(offsets, places)
            is_corrected = corrected.rows[rows.row_numbers()]
            # A corrected set is given whole. As a set it gets no other label, whatever `min_labels` says.
            is_pinned, is_padding = is_corrected & decision.chosen[places], is_corrected & self._gives_sets
            kept = is_pinned | ((rows.ranks() < most) & ~is_padding)
            (offsets, places), labels, scores = rows.where(kept), labels[kept], scores[kept]
        if table.ranks is not None:
            labels = table.ranks[labels]
        shown, rows_known_as = (
            (table.sorted, table.shown_in(self._language)),
            (documents.ids, documents.first_row),
        )
        return PredictionBatch(offsets, labels, scores, *shown, *rows_known_as, table.notations), places


def checked_top_k(top_k: Any) -> int:
    """0 for None."""
    if top_k is not None and (
        isinstance(top_k, bool) or not isinstance(top_k, numbers.Integral) or top_k < 1
    ):
        raise UsageError(f"top_k must be a whole number of at least 1, not {top_k!r}")
    return min(int(top_k or 0), NO_LIMIT)


def _selection(
    state: ModelState, settings: Settings, top_k: int, threshold: Any, given: Mapping[str, Any]
) -> Selection:
    """The model's sets, unless the call or the model has a threshold, or the call a `top_k`.

    Then the model's own min_labels does not apply, nor with `top_k` its max_labels. Those in `given` do.
    """
    if threshold is not None and not (isinstance(threshold, numbers.Real) and 0 <= float(threshold) <= 1):
        raise UsageError(f"threshold must be a number from 0 to 1, not {threshold!r}")
    is_usual = threshold is None and not top_k
    if is_usual and not settings.threshold:
        return Selection.of_sets(settings)
    most = top_k or settings.max_labels
    if "max_labels" in given:
        most = min(most, settings.max_labels)
    fewest = min(settings.min_labels, most) if "min_labels" in given else 0
    if is_usual and state.ranker is not None and state.ranker.softmax.is_on:
        most = max(fewest, 1)
    return Selection(False, settings.threshold if is_usual else float(threshold or 0), fewest, most)


def _language_tag(state: ModelState, wanted: Any) -> str:
    """The model's tag for this language; empty if its usual names are in it."""
    known = state.languages
    if not (found := variants_of(wanted, known) if isinstance(wanted, str) else []):
        has = f"only in {', '.join(known)}" if known else "as it was given no vocabulary with languages"
        raise UsageError(f"the model has no names in the language {quoted(wanted)}, {has}")
    return "" if found[0] == known[0] else found[0]


def _allowed(state: ModelState, only: Any, exclude: Any) -> Bools:
    if only is None and exclude is None:
        return ALL_ALLOWED
    allowed = np.full(len(state.labels.by_id), only is None)
    for option, given in (("only", only), ("exclude", exclude)):
        if given is None:
            continue
        nodes = label_collection(option, given)
        ids, unknown = state.labels.subtrees(nodes)
        if unknown and option == "only" and len(unknown) == len(nodes):
            raise UsageError(f"only: the model has none of these labels, such as {unknown[0]!r}")
        if unknown:
            log.warning(
                f"{option}: the model does not have {len(unknown):,} of these labels, such as {unknown[0]!r}"
            )
        allowed[ids] = option == "only"
    if not allowed.any():
        log.warning("only and exclude leave no label, so every answer is empty")
    return allowed
