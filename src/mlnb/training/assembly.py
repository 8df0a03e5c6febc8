"""Counts to a model's parts: build the indexes, and fit what needs fitting."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from mlnb.counting.blocks import Labelled
from mlnb.counting.budget import Budget
from mlnb.counting.counts import Counts
from mlnb.counting.examples import Examples
from mlnb.decoding.decoder import Decoder
from mlnb.decoding.search import ALL_ALLOWED
from mlnb.documents import Strings
from mlnb.index.labels import Index, build_index
from mlnb.index.postings import Renumbered
from mlnb.ranking.evidence import Sources
from mlnb.ranking.head import Head, fit_head
from mlnb.ranking.names import NameIndex, index_names, names_of, with_reliability
from mlnb.ranking.neighbours import Neighbours
from mlnb.ranking.ranker import Ranker
from mlnb.runtime.arrays import Bools, Longs
from mlnb.runtime.memory import is_tight, release_freed
from mlnb.runtime.reporting import log, progress
from mlnb.runtime.threads import run_both
from mlnb.settings import Settings
from mlnb.text.terms import Terms
from mlnb.text.weighting import idf_of
from mlnb.training.calibration import Exercise, calibrate
from mlnb.training.holding_out import FEWEST_TO_FIT_ON, Fold, Truth, folds_of, pieces_of
from mlnb.training.lone_pairs import hide_lone_pairs, without_hidden_words
from mlnb.training.parts import Parts, Recipe, Sizes, joined_names
from mlnb.training.ranker_fitting import FALLBACK, Lesson, fit_ranker, lessons_of

# So many development documents are enough to calibrate on without held-out ones.
_DEV_TO_CALIBRATE_ON = 1500
# The step scales of each round of calibration. Between rounds the shortlists are searched anew.
_ROUNDS = ((1.0,), (0.6,))


class _StandIn(NamedTuple):
    """The model as it would be without a fold's documents, and those documents."""

    labels: Index
    head: Head
    frequencies: Longs
    visible: Bools
    pieces: list[tuple[Terms, Truth]]


def assemble(
    counts: Counts,
    recipe: Recipe,
    is_text: bool,
    threads: int,
    sample: Labelled | None = None,
    dev: Labelled | None = None,
    ranker: Ranker | None = None,
    earlier: Renumbered | None = None,
) -> Parts:
    """Fits on `sample` (counted documents to hold out) and `dev`. With neither, what was fitted stays.

    `earlier` has the postings of the first stored documents, if they have been indexed before.
    """
    settings, sources = recipe.settings, None
    threads = min(threads, Budget.of(settings).most_threads)
    release_freed(settings.max_memory)
    if not settings.calibrate:
        if dev is not None:
            log.warning(
                "the development documents are not used, since calibrate is false; `mlnb tune` uses them"
            )
        sample = dev = None
    folds = None if sample is None and dev is None else folds_of(counts, sample, settings, threads)
    shown = hide_lone_pairs(counts)
    if counts.examples is None:
        settings, index = _calibrated(shown, recipe, folds, dev, threads)
    else:
        index, sources, ranker = _with_ranker(
            shown, counts.examples, recipe, is_text, folds, dev, ranker or FALLBACK, earlier, threads
        )
    (index, sources), names = run_both(
        lambda: without_hidden_words(index, sources),
        lambda: joined_names(counts.labels, recipe.names),
        threads,
    )
    return Parts(
        settings,
        recipe.pinned,
        is_text,
        Sizes(counts.documents, len(counts.table.cells), counts.pruned),
        counts.labels,
        names,
        recipe.hierarchy,
        index,
        counts,
        sources,
        ranker,
        None if counts.examples is None else counts.examples.ids,
    )


def _calibrated(
    counts: Counts, recipe: Recipe, folds: Iterable[Fold] | None, dev: Labelled | None, threads: int
) -> tuple[Settings, Index]:
    settings = recipe.settings
    material = [] if dev is None else [Fold(dev, lambda: counts)]
    if dev is None or dev.terms.rows < _DEV_TO_CALIBRATE_ON:
        material += folds or ()
    if sum(documents.terms.rows for documents, _ in material) >= FEWEST_TO_FIT_ON:
        settings, index = _search_weights(material, counts.labels, recipe, threads)
        if dev is not None and index is not None:
            return settings, index
    elif folds is not None:
        log.warning(f"too little data to calibrate on (it takes {FEWEST_TO_FIT_ON} distinct documents)")
    del material
    progress("indexing")
    return settings, build_index(counts, settings, recipe.hierarchy, threads)


def _search_weights(
    material: list[Fold], labels: Strings, recipe: Recipe, threads: int
) -> tuple[Settings, Index | None]:
    """Also the index of the first counts, if it is still right for the settings found."""
    settings, exercises = recipe.settings, list[Exercise]()
    pieces = [pieces_of(fold.documents, labels) for fold in material]
    for done, scales in enumerate(_ROUNDS):
        progress("calibrating", done, len(_ROUNDS))
        if not exercises:
            indexes = (build_index(fold.counts(), settings, recipe.hierarchy, threads) for fold in material)
            exercises = list(map(Exercise, indexes, pieces))
        before, settings = settings, calibrate(exercises, settings, recipe.pinned, scales, threads)
        if settings.mass_smoothing != before.mass_smoothing:
            exercises = []
    return settings, exercises[0].built if exercises else None


def _with_ranker(
    counts: Counts,
    examples: Examples,
    recipe: Recipe,
    is_text: bool,
    folds: Iterable[Fold] | None,
    dev: Labelled | None,
    ranker: Ranker,
    earlier: Renumbered | None,
    threads: int,
) -> tuple[Index, Sources, Ranker]:
    progress("indexing")
    settings, label_count = recipe.settings, len(counts.labels)
    idf = idf_of(counts.frequencies, counts.documents, settings.idf_smoothing)
    parents = np.zeros(0, np.int32)
    if len(recipe.hierarchy.parents):
        parents = recipe.hierarchy.of_labels(counts.labels).first_parents()

    def index_and_head(own: Counts, visible: Bools) -> tuple[Index, Head]:
        release_freed(settings.max_memory)
        return run_both(
            lambda: build_index(own, settings, recipe.hierarchy, threads),
            lambda: fit_head(examples, idf, visible, label_count, settings),
            threads,
        )

    def index_whole() -> tuple[Neighbours, Index, Head, NameIndex]:
        neighbours = Neighbours.of(examples, idf, label_count, settings, threads, earlier)
        named = [names_of(label, recipe.names) if is_text else () for label in counts.labels]
        everything = np.ones(len(examples.lots), np.bool_)
        return neighbours, *index_and_head(counts, everything), index_names(named, 1)

    def stand_in(fold: Fold) -> _StandIn:
        visible = ~np.isin(examples.lots, fold.documents.lots)
        pieces = pieces_of(fold.documents, counts.labels)
        rest = fold.counts()
        return _StandIn(*index_and_head(rest, visible), rest.frequencies, visible, pieces)

    def view(index: Index, head: Head, frequencies: Longs) -> tuple[Decoder, Sources]:
        release_freed(settings.max_memory)
        reliable = with_reliability(names, index, frequencies, settings)
        return Decoder(index, settings), Sources(neighbours, reliable, head, parents)

    def hold_out() -> list[Lesson]:
        lessons = []
        while (other := waiting.pop() if waiting else next(stand_ins, None)) is not None:
            progress("holding out")
            lessons += lessons_of(
                *view(other.labels, other.head, other.frequencies), other.pieces, other.visible, threads
            )
        return lessons

    def try_whole() -> tuple[Decoder, Sources, list[Lesson]]:
        seen = view(index, head, counts.frequencies)
        pieces = [] if dev is None else pieces_of(dev, counts.labels)
        return *seen, lessons_of(*seen, pieces, ALL_ALLOWED, threads)

    stand_ins = map(stand_in, folds or ())
    at_once = 1 if is_tight(settings.max_memory) else threads
    whole, waiting = run_both(index_whole, lambda: list(islice(stand_ins, 1)), at_once)
    neighbours, index, head, names = whole
    held_out, tried = run_both(hold_out, try_whole, threads)
    decoder, sources, on_dev = tried
    if folds is not None:
        progress("fitting the ranker")
        release_freed(settings.max_memory)
        ranker = fit_ranker(held_out, on_dev, ranker, decoder.prior.log_frequencies, settings, threads)
    return decoder.index, sources, ranker
