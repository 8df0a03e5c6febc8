"""Whether rows without labels are negatives, to which no label applies, or are not labelled yet.

Rows that nobody has labelled yet look like the labelled ones. Negatives can be told from them.
"""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from mlnb.counting.blocks import Labelled, block_of
from mlnb.counting.counts import Counts
from mlnb.counting.unlabelled import UnlabelledRows
from mlnb.parts import Recipe
from mlnb.runtime.arrays import join_offsets, row_numbers, take_rows
from mlnb.runtime.reporting import log
from mlnb.runtime.types import Array, Bools, Doubles, Ids, Keys, Longs
from mlnb.settings import Settings, changed
from mlnb.training.tally import Tally, add_tallies, count_documents

_FEWEST_TO_JUDGE = 5
# With fewer rows of either kind the classifiers may just be too weak, so a later update judges again.
_FEWEST_TO_RULE_OUT = 400
_MOST_JUDGED, _MOST_TERMS = 4000, 400_000
_FOLDS, _STEPS = 4, 5
_STANDARD_ERRORS = 3


class _Rows(NamedTuple):
    """Documents as the keys of their terms."""

    offsets: Longs
    keys: Keys
    hashes: Keys


def with_negatives(
    tally: Tally, recipe: Recipe, dev: Labelled | None, threads: int, earlier: Counts | None = None
) -> tuple[Tally, Recipe, Labelled | None]:
    """All three with the rows without labels taken in or left out, and a note that says which and why.

    `earlier` has the documents of a model that is being updated.
    """
    settings = recipe.settings
    in_dev = 0 if dev is None else int(np.count_nonzero(np.diff(dev.label_offsets) == 0))
    if not tally.unlabelled and not in_dev:
        return tally, recipe, dev
    if not settings.ranker:
        verdict, reason = "skip", "only a preset with a ranker learns from such rows"
    elif settings.unlabelled == "auto":
        verdict, reason = _judge([tally.counts, *filter(None, [earlier])], tally.aside, dev, settings)
        reason += f"; --unlabelled {'skip' if verdict == 'negative' else 'negative'} overrules this"
        settings = changed(settings, {"unlabelled": verdict})
    else:
        verdict, reason = settings.unlabelled, f"the setting unlabelled is {settings.unlabelled}"
    if verdict != "negative":
        if tally.unlabelled:
            log.warning(
                f"{tally.name}: left out {tally.unlabelled:,} of the rows for having no labels: {reason}"
            )
        dev = dev and dev.take(np.flatnonzero(np.diff(dev.label_offsets)))
        return tally._replace(aside=None), recipe._replace(settings=settings), dev
    name, count = (
        (tally.name, tally.unlabelled) if tally.unlabelled else ("the development documents", in_dev)
    )
    log.info(f"{name}: took {count:,} of the rows as negatives, to which no label applies: {reason}")
    if (aside := tally.aside) is not None:
        negatives = count_documents(aside.batches(), settings, threads)
        tally = add_tallies(tally._replace(aside=None), negatives, settings, threads)
        if len(aside.hashes) < count:
            log.info(f"max_memory allowed a sample of {len(aside.hashes):,} of them")
    return tally, abstaining(recipe._replace(settings=settings)), dev


def abstaining(recipe: Recipe) -> Recipe:
    """The recipe for a model that may give no label, unless the user said otherwise."""
    if "min_labels" in recipe.pinned:
        return recipe
    return recipe._replace(settings=changed(recipe.settings, {"min_labels": 0}))


def _judge(
    counts: list[Counts], aside: UnlabelledRows | None, dev: Labelled | None, settings: Settings
) -> tuple[str, str]:
    """The setting to take, which stays `auto` while the rows are too few, and the reason."""
    labelled = _sample([_stored(each) for each in counts])
    unlabelled = _sample(_without_labels(aside, dev, settings))
    sizes = len(labelled.hashes), len(unlabelled.hashes)
    if sizes[1] and len({label for each in counts for label in islice(each.labels, 2)}) == 1:
        return "negative", "there is only one label, which without them every text would get"
    if min(sizes) < _FEWEST_TO_JUDGE:
        return "auto", "there are too few rows to tell whether no label applies or they await labels"
    area = _separability(labelled, unlabelled)
    # The standard error of the area for two samples of one population.
    by_chance = 0.5 + _STANDARD_ERRORS * math.sqrt((sum(sizes) + 1) / (12 * math.prod(sizes)))
    measured = f"(AUC {area:.2f} on held-out rows)"
    if area < _least_area(max(map(_labels_in_use, counts))):
        verdict = "skip" if min(sizes) >= _FEWEST_TO_RULE_OUT else "auto"
        return verdict, f"they are much like the labelled rows {measured}, so they seem to await labels"
    if area < by_chance:
        return "auto", f"so few rows may differ from the labelled ones {measured} by chance"
    return "negative", f"they differ from the labelled rows {measured}"


def _least_area(labels: int) -> float:
    """How well negatives must stand out.

    Rows that await labels are often the newest, and so differ somewhat too. The more labels there are, the
    less likely it is that none applies.
    """
    return min(0.55 + 0.08 * math.log10(max(labels, 4)), 0.85)


def _labels_in_use(counts: Counts) -> int:
    return len(np.unique(counts.label_sets.labels))


def _chosen(offsets: Longs, hashes: Keys, wanted: Bools | bool = True) -> Longs:
    """A bounded sample of the wanted rows that have words: one of each text, lowest hashes first."""
    rows = np.flatnonzero((np.diff(offsets) > 0) & wanted)
    rows = rows[np.unique(hashes[rows], return_index=True)[1][:_MOST_JUDGED]]
    fitting = np.searchsorted(np.cumsum(np.diff(offsets)[rows]), _MOST_TERMS)
    return rows[: max(int(fitting), _FEWEST_TO_RULE_OUT)]


def _stored(counts: Counts) -> _Rows:
    examples = counts.examples
    assert examples is not None
    rows = _chosen(examples.offsets, examples.hashes, np.diff(examples.label_offsets) > 0)
    offsets, words = take_rows(examples.offsets, rows, examples.words)
    return _Rows(offsets, counts.words[words], examples.hashes[rows])


def _without_labels(aside: UnlabelledRows | None, dev: Labelled | None, settings: Settings) -> list[_Rows]:
    parts = [] if dev is None else [dev.take(np.flatnonzero(np.diff(dev.label_offsets) == 0))]
    if aside is not None:
        some, as_negatives = (
            aside.take(_chosen(aside.content.offsets, aside.hashes)),
            {"unlabelled": "negative"},
        )
        parts += [block_of(batch, changed(settings, as_negatives)).documents for batch in some.batches()]
    return [_Rows(part.terms.offsets, part.terms.keys, part.hashes) for part in parts]


def _joined(parts: list[_Rows]) -> _Rows:
    nothing = np.zeros(0, np.uint64)
    return _Rows(
        join_offsets([part.offsets for part in parts]),
        np.concatenate([nothing, *(part.keys for part in parts)]),
        np.concatenate([nothing, *(part.hashes for part in parts)]),
    )


def _sample(parts: list[_Rows]) -> _Rows:
    offsets, keys, hashes = _joined(parts)
    rows = _chosen(offsets, hashes)
    return _Rows(*take_rows(offsets, rows, keys), hashes[rows])


def _separability(labelled: _Rows, unlabelled: _Rows) -> float:
    """The cross-validated area under the ROC curve of the better of two classifiers.

    One counts a text's words that labelled rows have, and so needs no negatives to learn from. The other
    finds words that come with labels, as abuse does among ordinary posts.
    """
    offsets, keys, hashes = _joined([labelled, unlabelled])
    has_labels, folds = np.arange(len(hashes)) < len(labelled.hashes), hashes % np.uint64(_FOLDS)
    rows, words, lengths = row_numbers(offsets), np.unique(keys, return_inverse=True)[1], np.diff(offsets)
    values = np.log(len(hashes) / np.bincount(words))[words] + 1
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    scores = np.zeros((2, len(hashes)))
    for fold in range(_FOLDS):
        held = folds == fold
        is_known = np.bincount(words, (has_labels & ~held)[rows]) > 0
        scores[0, held] = (np.bincount(rows, is_known[words]) / lengths)[held]
        scores[1, held] = _ridge_scores(rows, words, values, has_labels, ~held)[held]
    return max(_area_under_curve(each[has_labels], each[~has_labels]) for each in scores)


def _ridge_scores(rows: Ids, words: Longs, values: Doubles, y_true: Bools, visible: Bools) -> Array:
    """Each row's score under a ridge regression on the visible rows, by a few conjugate gradient steps."""

    def kernel_times(duals: Array) -> Array:
        return np.bincount(rows, values * np.bincount(words, values * duals[rows])[words])

    residual = (y_true - y_true[visible].sum() / max(visible.sum(), 1)) * visible
    duals, direction = np.zeros(len(y_true)), residual
    for _ in range(_STEPS):
        product, squares = kernel_times(direction) * visible + direction, np.sum(residual**2) + 1e-30
        step = squares / (np.sum(direction * product) + 1e-30)
        duals, residual = duals + step * direction, residual - step * product
        direction = residual + np.sum(residual**2) / squares * direction
    return kernel_times(duals)


def _area_under_curve(positive: Doubles, negative: Array) -> float:
    ordered = np.sort(negative)
    below = np.searchsorted(ordered, positive, "left") + np.searchsorted(ordered, positive, "right")
    return float(below.mean() / (2 * len(ordered)))
