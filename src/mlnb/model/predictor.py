"""Answering one call: its options checked, then documents through the decoder or the ranker."""

import functools
import itertools
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mlnb.decoding.answers import Decision, Wish, answer
from mlnb.decoding.decoder import Decoder, Shortlist
from mlnb.decoding.search import ALL_ALLOWED
from mlnb.decoding.workspace import workspace
from mlnb.documents import Documents, Features, Strings
from mlnb.errors import UsageError
from mlnb.index.hierarchy import with_descendants
from mlnb.predictions import PredictionBatch
from mlnb.ranking.evidence import Candidates, gather_candidates
from mlnb.runtime.arrays import Bools, Longs
from mlnb.runtime.reporting import log
from mlnb.runtime.threads import ordered_map, thread_count
from mlnb.settings import DESCRIPTIONS, changed, parse_value
from mlnb.text.terms import terms_of
from mlnb.training.parts import Parts
from mlnb.training.tally import check_kind

Result = TypeVar("Result")

# A piece's postings and evidence should stay in the processor's cache between the stages.
_PIECE_POSTINGS = 600_000
_UNLIMITED_POSTINGS = 50_000
_MOST_DECODERS = 16


class Outcome(NamedTuple):
    decision: Decision
    shortlist: Shortlist
    candidates: Candidates | None


class Request(NamedTuple):
    decoder: Decoder
    wish: Wish
    allowed: Bools
    # How long a ranking is wanted; 0 for none.
    top_k: int
    threads: int


class Predictor:
    """Holds only caches, which threads may fill twice without harm."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self._decoders: dict[tuple[tuple[str, Any], ...], Decoder] = {}

    @functools.cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.parts.labels)}

    @functools.cached_property
    def shown_names(self) -> Strings | None:
        """Each label's first name, or else the label."""
        names = self.parts.names
        if names is None or (np.diff(names.offsets).min() > 0 and not np.any(names.data == ord("\t"))):
            return names
        return Strings.of(
            own.partition("\t")[0] or label for label, own in zip(self.parts.labels, names, strict=True)
        )

    @functools.cached_property
    def _children(self) -> dict[str, list[str]]:
        return self.parts.hierarchy.children_by_parent()

    @property
    def _has_feature_zero(self) -> bool:
        # Mixing leaves the key 0 as it is, so it sorts first.
        return 0 in self.parts.index.vocabulary.keys[:1]

    @functools.cached_property
    def _usual(self) -> tuple[Decoder, Wish]:
        decoder = self._decoder({})
        return decoder, self._chosen_set(decoder)

    def _chosen_set(self, decoder: Decoder) -> Wish:
        # EGIA itself sees to the fewest labels.
        fewest = decoder.settings.min_labels if self.parts.ranker else 0
        return Wish(True, 0.0, fewest, decoder.settings.max_labels)

    def request(
        self,
        top_k: int | None = None,
        threshold: float | None = None,
        only: Any = None,
        exclude: Any = None,
        threads: int | None = None,
        **settings: Any,
    ) -> Request:
        if top_k is None and threshold is None and only is None and exclude is None and not settings:
            return Request(*self._usual, ALL_ALLOWED, 0, thread_count(threads))
        if top_k is not None and (
            isinstance(top_k, bool) or not isinstance(top_k, numbers.Integral) or top_k < 1
        ):
            raise UsageError(f"top_k must be a whole number of at least 1, not {top_k!r}")
        if threshold is not None and not (isinstance(threshold, numbers.Real) and 0 <= float(threshold) <= 1):
            raise UsageError(f"threshold must be a number from 0 to 1, not {threshold!r}")
        changes = {name: parse_value(name, value) for name, value in settings.items() if value is not None}
        if only is not None:
            # A narrow list's labels may stand far down the postings.
            changes.setdefault("posting_budget", 0)
        decoder = self._decoder(changes)
        if top_k is None and threshold is None:
            wish = self._chosen_set(decoder)
        else:
            fewest, most = decoder.settings.min_labels, decoder.settings.max_labels
            most = most if top_k is None or "max_labels" in changes else 2**31
            most = min(most, int(top_k or most))
            wish = Wish(
                False, float(threshold or 0), min(fewest, most) if "min_labels" in changes else 0, most
            )
        return Request(
            decoder, wish, self._allowed(only, exclude), min(int(top_k or 0), 2**31), thread_count(threads)
        )

    def _decoder(self, changes: Mapping[str, Any]) -> Decoder:
        key = tuple(sorted(changes.items()))
        if (decoder := self._decoders.get(key)) is None:
            if fixed := [name for name in changes if DESCRIPTIONS[name].stage != "decode"]:
                raise UsageError(
                    f"{fixed[0]} is fixed when a model is trained; it cannot be set for prediction"
                )
            if len(self._decoders) >= _MOST_DECODERS:
                self._decoders = {}
            decoder = self._decoders[key] = Decoder(self.parts.index, changed(self.parts.settings, changes))
        return decoder

    def _allowed(self, only: Any, exclude: Any) -> Bools:
        if only is None and exclude is None:
            return ALL_ALLOWED
        allowed = np.full(len(self.parts.labels), only is None)
        for option, labels, value in (("only", only, True), ("exclude", exclude, False)):
            if labels is not None:
                allowed[self._subtrees(option, label_collection(option, labels))] = value
        if not allowed.any():
            log.warning("only and exclude leave no label, so every answer is empty")
        return allowed

    def _subtrees(self, option: str, nodes: list[str]) -> Longs:
        known = self.label_ids
        if unknown := [node for node in nodes if node not in known and node not in self._children]:
            if option == "only" and len(unknown) == len(nodes):
                raise UsageError(f"only: the model has none of these labels, such as {unknown[0]!r}")
            log.warning(
                f"{option}: the model does not have {len(unknown):,} of these labels, such as {unknown[0]!r}"
            )
        return np.array(
            [known[node] for node in with_descendants(nodes, self._children) if node in known], np.int64
        )

    def decide(self, content: Strings | Features, request: Request) -> Outcome:
        parts, decoder = self.parts, request.decoder
        terms, _ = terms_of(content, parts.settings)
        if parts.sources is None or parts.ranker is None:
            shortlist = decoder.shortlist(terms, request.allowed, request.top_k)
            return Outcome(decoder.decide(shortlist, request.wish.only_chosen), shortlist, None)
        candidates = gather_candidates(
            decoder, parts.sources, terms, request.allowed, max(request.top_k, request.wish.fewest)
        )
        decision = parts.ranker.decide(
            candidates.shortlist.listed, candidates.evidence, decoder.prior.log_frequencies
        )
        return Outcome(decision, candidates.shortlist, candidates)

    def predictions(
        self, documents: Documents, decision: Decision, wish: Wish, allowed: Bools
    ) -> tuple[PredictionBatch, Longs]:
        """Also where each predicted label is in the decision."""
        answers, places = answer(decision, wish, allowed, workspace(len(self.parts.labels)))
        tables = self.parts.labels, self.shown_names
        return PredictionBatch(*answers, *tables, documents.ids, documents.first_row), places

    def predict(
        self, content: Strings | Features, request: Request, ids: Strings | None = None, first_row: int = 1
    ) -> PredictionBatch:
        """`decide` and `predictions`, for a caller that needs no reasons."""
        parts, (decoder, wish, allowed, top_k, _) = self.parts, request
        if parts.ranker is None:
            answers = decoder.answers(terms_of(content, parts.settings)[0], allowed, top_k, wish)
        else:
            decision = self.decide(content, request).decision
            answers, _ = answer(decision, wish, allowed, workspace(len(parts.labels)))
        return PredictionBatch(*answers, parts.labels, self.shown_names, ids, first_row)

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
    """Threads read ahead within a run. A live batch is a run of its own: the next may await its answers."""
    for live, group in itertools.groupby(batches, lambda batch: batch.live):
        yield from ([batch] for batch in group) if live else [group]  # noqa: B031


def label_collection(option: str, labels: Any) -> list[str]:
    """Labels as the readers spell them, from a collection or a file."""
    from mlnb.formats.readers.label_files import read_label_list
    from mlnb.formats.tables.labels import clean_label, label_text

    if isinstance(labels, os.PathLike):
        return read_label_list(labels)
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise UsageError(f"{option} takes a collection of labels or a Path, not {labels!r}")
    return [clean_label(label_text(label, option)) for label in labels]
