"""The options of one call, checked and turned into what the decoder takes."""

import functools
import itertools
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Bools, Ids
from mlnb.errors import UsageError, quoted
from mlnb.labels import variants_of
from mlnb.naive_bayes.answers import Selection
from mlnb.naive_bayes.decoder import Decoder
from mlnb.naive_bayes.hierarchy import Subtrees
from mlnb.naive_bayes.search import ALL_ALLOWED
from mlnb.reporting import log
from mlnb.settings import DESCRIPTIONS, Settings, changed, parse_value
from mlnb.storage.model_file import Origin
from mlnb.strings import Strings
from mlnb.text.words import StringIndex, places_among, string_keys
from mlnb.threads import thread_count
from mlnb.update.state import Overlay

_MOST_DECODERS = 16
_NO_LIMIT = 2**31


class Request(NamedTuple):
    decoder: Decoder
    selection: Selection
    allowed: Bools
    # How long a ranking is wanted; 0 for none.
    top_k: int
    threads: int
    # That of the names; empty for the model's own.
    language: str = ""


class RequestParser:
    """Makes a model's requests. It holds only caches, which threads may fill twice without harm."""

    def __init__(self, overlay: Overlay, files: Origin) -> None:
        self._parts, self._retired, self._files = overlay.live, overlay.labels.retired, files
        self._decoders: dict[tuple[tuple[str, Any], ...], Decoder] = {}

    @functools.cached_property
    def _labels(self) -> StringIndex:
        index = StringIndex.of(self._parts.labels)
        index.rows[np.isin(index.rows, list(self._retired))] = -1
        return index

    @functools.cached_property
    def _hierarchy(self) -> Subtrees:
        return Subtrees.of(self._parts.hierarchy)

    @functools.cached_property
    def _usual(self) -> tuple[Decoder, Selection]:
        return self._decoder({}), self._chosen_set(self._parts.settings, {})

    def parse(
        self,
        top_k: int | None = None,
        threshold: float | None = None,
        only: Any = None,
        exclude: Any = None,
        threads: int | None = None,
        language: str | None = None,
        **settings: Any,
    ) -> Request:
        language = "" if language is None else self._language(language)
        if top_k is None and threshold is None and only is None and exclude is None and not settings:
            return Request(*self._usual, ALL_ALLOWED, 0, thread_count(threads), language)
        changes = {name: parse_value(name, value) for name, value in settings.items() if value is not None}
        if only is not None:
            # A narrow list's labels may stand far down the postings.
            changes.setdefault("posting_budget", 0)
        decoder = self._decoder(changes)
        if top_k is None and threshold is None:
            selection, top_k = self._chosen_set(decoder.settings, changes), 0
        else:
            top_k = checked_top_k(top_k)
            selection = _ranking(top_k, _checked_threshold(threshold), decoder.settings, changes)
        return Request(
            decoder, selection, self._allowed(only, exclude), top_k, thread_count(threads), language
        )

    def _language(self, wanted: Any) -> str:
        """The model's tag for it; empty if its usual names are in that language."""
        known = self._parts.languages
        if not (found := variants_of(wanted, known) if isinstance(wanted, str) else []):
            has = f"only in {', '.join(known)}" if known else "as it was given no vocabulary with languages"
            raise UsageError(f"the model has no names in the language {quoted(wanted)}, {has}")
        return "" if found[0] == known[0] else found[0]

    def _chosen_set(self, settings: Settings, given: Mapping[str, Any]) -> Selection:
        if not settings.threshold:
            return Selection.of_sets(settings)
        selection, ranker = _ranking(0, settings.threshold, settings, given), self._parts.ranker
        # A correction with several labels must get them all. Compaction will end the competition too.
        corrections = self._parts.exact_answers.recent.values()
        is_exclusive = ranker and ranker.softmax.is_on and all(len(own or ()) < 2 for own in corrections)
        return selection._replace(most=max(selection.fewest, 1)) if is_exclusive else selection

    def _decoder(self, changes: Mapping[str, Any]) -> Decoder:
        key = tuple(sorted(changes.items()))
        if (decoder := self._decoders.get(key)) is None:
            if fixed := [name for name in changes if DESCRIPTIONS[name].stage != "decode"]:
                raise UsageError(
                    f"{fixed[0]} is fixed when a model is trained; it cannot be set for prediction"
                )
            if len(self._decoders) >= _MOST_DECODERS:
                self._decoders = {}
            self._files.check()
            decoder = self._decoders[key] = Decoder(self._parts.index, changed(self._parts.settings, changes))
        return decoder

    def _allowed(self, only: Any, exclude: Any) -> Bools:
        if only is None and exclude is None:
            return ALL_ALLOWED
        allowed = np.full(len(self._parts.labels), only is None)
        for option, labels, value in (("only", only, True), ("exclude", exclude, False)):
            if labels is not None:
                allowed[self._subtrees(option, label_collection(option, labels))] = value
        if not allowed.any():
            log.warning("only and exclude leave no label, so every answer is empty")
        return allowed

    def _subtrees(self, option: str, nodes: list[str]) -> Ids:
        keys = string_keys(Strings.of(nodes))
        is_unknown = (self._labels.find(keys) < 0) & (places_among(keys, self._hierarchy.parents) < 0)
        if unknown := list(itertools.compress(nodes, is_unknown)):
            if option == "only" and len(unknown) == len(nodes):
                raise UsageError(f"only: the model has none of these labels, such as {unknown[0]!r}")
            log.warning(
                f"{option}: the model does not have {len(unknown):,} of these labels, such as {unknown[0]!r}"
            )
        ids = self._labels.find(self._hierarchy.with_descendants(keys))
        return ids[ids >= 0]


def checked_top_k(top_k: Any) -> int:
    """0 for None."""
    if top_k is not None and (
        isinstance(top_k, bool) or not isinstance(top_k, numbers.Integral) or top_k < 1
    ):
        raise UsageError(f"top_k must be a whole number of at least 1, not {top_k!r}")
    return min(int(top_k or 0), _NO_LIMIT)


def _checked_threshold(threshold: Any) -> float:
    if threshold is not None and not (isinstance(threshold, numbers.Real) and 0 <= float(threshold) <= 1):
        raise UsageError(f"threshold must be a number from 0 to 1, not {threshold!r}")
    return float(threshold or 0)


def _ranking(top_k: int, threshold: float, settings: Settings, given: Mapping[str, Any]) -> Selection:
    """The selection for `top_k` or `threshold`.

    The model's own min_labels does not apply, nor with `top_k` its max_labels. Those in `given` do.
    """
    most = top_k or settings.max_labels
    if "max_labels" in given:
        most = min(most, settings.max_labels)
    return Selection(False, threshold, min(settings.min_labels, most) if "min_labels" in given else 0, most)


def label_collection(option: str, labels: Any) -> list[str]:
    """Labels as the readers spell them, from a collection or a file."""
    from mlnb.io.readers.label_files import read_label_list
    from mlnb.io.tables.labels import clean_label, label_text

    if isinstance(labels, os.PathLike):
        return read_label_list(labels)
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise UsageError(f"{option} takes a collection of labels or a Path, not {labels!r}")
    return [clean_label(label_text(label, option)) for label in labels]
