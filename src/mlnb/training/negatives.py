"""Whether rows without labels are negatives, to which no label applies, or are not labelled yet.

Rows that nobody has labelled yet look like the labelled ones. Negatives can be told from them.
"""

import math
from itertools import islice

import numpy as np

from mlnb.counting.blocks import Labelled, block_of
from mlnb.counting.counts import Counts
from mlnb.counting.unlabelled import UnlabelledRows
from mlnb.parts import Recipe
from mlnb.runtime.arrays import take_rows
from mlnb.runtime.reporting import log
from mlnb.runtime.types import Bools
from mlnb.settings import Settings, changed
from mlnb.training.separability import Rows, sample_of, sampled_rows, separability
from mlnb.training.tally import Tally, add_tallies, count_documents

_FEWEST_TO_JUDGE = 5
# With fewer rows of either kind the classifiers may just be too weak, so a later update judges again.
_FEWEST_TO_RULE_OUT = 400
_STANDARD_ERRORS = 3
# More negatives would crowd the labelled documents out of the samples that are stored and held out.
_NEGATIVES_PER_DOCUMENT, _NEGATIVES_ALWAYS_TAKEN = 30, 2000


def with_negatives(
    tally: Tally,
    recipe: Recipe,
    dev: Labelled | None,
    threads: int,
    earlier: Counts | None = None,
    fingerprint: str | None = None,
) -> tuple[Tally, Recipe, Labelled | None]:
    """All three with the rows without labels taken in or left out, and a note that says which and why.

    `earlier` has the documents of a model that is being updated, and `fingerprint` is its encoder's.
    """
    counts = [tally.counts] if earlier is None else [tally.counts, earlier]
    in_dev = 0 if dev is None else int(np.count_nonzero(~_has_labels(dev)))
    if not tally.unlabelled and not in_dev:
        return tally, recipe, dev
    settings, reason = _decided(recipe.settings, counts, tally.unlabelled_rows, dev)
    rows, tally, recipe = (
        tally.unlabelled_rows,
        tally._replace(unlabelled_rows=None),
        recipe._replace(settings=settings),
    )
    if not takes_negatives(settings):
        if tally.unlabelled:
            log.warning(
                f"{tally.name}: left out {tally.unlabelled:,} of the rows for having no labels: {reason}"
            )
        return tally, recipe, dev and dev.take(np.flatnonzero(_has_labels(dev)))
    name = tally.name if tally.unlabelled else "the development documents"
    count = tally.unlabelled or in_dev
    log.info(f"{name}: took {count:,} of the rows as negatives, to which no label applies: {reason}")
    if rows is not None:
        most = _NEGATIVES_PER_DOCUMENT * sum(each.labelled_documents for each in counts)
        rows = rows.take(
            np.sort(np.argsort(rows.hashes, kind="stable")[: max(most, _NEGATIVES_ALWAYS_TAKEN)])
        )
        if len(rows.hashes) < count:
            log.info(
                f"a sample of {len(rows.hashes):,} of them was used; development documents with the true"
                " share of negatives give the best threshold"
            )
        negatives = count_documents(
            rows.batches(), settings, threads, with_unlabelled=True, fingerprint=fingerprint
        )
        tally = add_tallies(tally, negatives, settings, threads)
    return tally, abstaining(recipe), dev


def takes_negatives(settings: Settings) -> bool:
    return settings.ranker and settings.unlabelled == "negative"


def abstaining(recipe: Recipe) -> Recipe:
    """The recipe for a model that may give no label, unless the user said otherwise."""
    if "min_labels" in recipe.pinned:
        return recipe
    return recipe._replace(settings=changed(recipe.settings, {"min_labels": 0}))


def _decided(
    settings: Settings, counts: list[Counts], rows: UnlabelledRows | None, dev: Labelled | None
) -> tuple[Settings, str]:
    """The settings with `unlabelled` as the data would have it, and the reason."""
    if not settings.ranker:
        return settings, "only a preset with a ranker learns from such rows"
    if settings.unlabelled != "auto":
        return settings, f"the setting unlabelled is {settings.unlabelled}"
    # Rows are compared with labelled ones from the same input, since two inputs can differ in other ways.
    pairs = [(sample_of(list(map(_stored, counts))), sample_of(_tokenised(rows, settings)))]
    if dev is not None:
        pairs.append((_some_of(dev, _has_labels(dev)), _some_of(dev, ~_has_labels(dev))))
    verdict, reason = _judge(*max(pairs, key=lambda pair: len(pair[1].hashes)), counts)
    reason += f"; --unlabelled {'skip' if verdict == 'negative' else 'negative'} overrules this"
    return changed(settings, {"unlabelled": verdict}), reason


def _judge(labelled: Rows, unlabelled: Rows, counts: list[Counts]) -> tuple[str, str]:
    """The setting to take, which stays `auto` while the rows are too few, and the reason."""
    sizes = len(labelled.hashes), len(unlabelled.hashes)
    if sizes[1] and len({label for each in counts for label in islice(each.labels, 2)}) == 1:
        return "negative", "there is only one label, which without them every text would get"
    if min(sizes) < _FEWEST_TO_JUDGE:
        return "auto", "there are too few rows to tell whether no label applies or they await labels"
    area = separability(labelled, unlabelled)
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


def _stored(counts: Counts) -> Rows:
    examples = counts.examples
    assert examples is not None
    rows = sampled_rows(examples.offsets, examples.hashes, np.diff(examples.label_offsets) > 0)
    offsets, words = take_rows(examples.offsets, rows, examples.words)
    return Rows(offsets, counts.words[words], examples.hashes[rows])


def _tokenised(rows: UnlabelledRows | None, settings: Settings) -> list[Rows]:
    batches = [] if rows is None else rows.take(sampled_rows(rows.content.offsets, rows.hashes)).batches()
    return [_keys_of(block_of(batch, settings, with_unlabelled=True).documents) for batch in batches]


def _some_of(documents: Labelled, wanted: Bools) -> Rows:
    return sample_of([_keys_of(documents.take(np.flatnonzero(wanted)))])


def _keys_of(documents: Labelled) -> Rows:
    return Rows(documents.terms.offsets, documents.terms.keys, documents.hashes)


def _has_labels(documents: Labelled) -> Bools:
    return np.diff(documents.label_offsets) > 0
