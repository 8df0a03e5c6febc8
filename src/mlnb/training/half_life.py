"""Choosing how fast old records lose weight, by how well older records then predict the newest.

Fitting a model for each half-life would take as many trainings. Nearest neighbours stand in for it, since
they are found once, and only their votes change.
"""

import math

import numpy as np

from mlnb.arrays import Doubles, Floats, Ragged, row_numbers
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.examples import Examples
from mlnb.naive_bayes.sample_weights import WeightScale
from mlnb.naive_bayes.search import ALL_ALLOWED, NO_BIAS, Hits, Queries, plan_walk, search_products, workspace
from mlnb.ranking.sources.neighbours import index_documents
from mlnb.reporting import log, progress
from mlnb.settings import DESCRIPTIONS, Settings, changed
from mlnb.text.weighting import idf_of, unit_vectors
from mlnb.training.folds import split_by_time
from mlnb.training.sampling import resampled_rows, sample_rows

_NEWEST_ONE_IN, _MOST_JUDGED, _MOST_VOTERS = 6, 2000, 20_000
_NEIGHBOURS, _POSTINGS, _JUDGED_AT_ONCE = 100, 4000, 256
# The half-lives to try are the span of the older records' dates, and that halved so many times.
_HALVINGS = 6
# A half-life must beat none by so many standard errors.
_STANDARD_ERRORS = 2.0
# A model does best with so many times the neighbours' half-life: its other parts need more documents, and it
# serves for longer than the period that was judged.
_STRETCH = 3


def with_half_life(counts: Counts, settings: Settings, threads: int) -> Settings:
    """The settings with the half-life that suits these documents, if they have dates. A note says which."""
    examples = counts.examples
    if examples is None or examples.weights is None or np.isnan(examples.weights.times).all():
        return settings
    if not settings.calibrate:
        log.info("half-life: none is chosen, since calibrate is false; the setting half_life gives one")
        return settings
    progress("choosing a half-life")
    newest = split_by_time(examples, examples, len(examples.hashes) // _NEWEST_ONE_IN)
    if newest is None:
        log.info(
            "half-life: none is chosen, since too few records have dates; the setting half_life gives one"
        )
        return settings
    split, judged = newest
    judged = judged[sample_rows(examples.hashes[judged], _MOST_JUDGED)]
    judged = judged[resampled_rows(examples.weights.take(judged), examples.hashes[judged])]
    voters = np.flatnonzero(~split.hides(examples))
    voters = voters[sample_rows(examples.hashes[voters], _MOST_VOTERS)]
    idf = idf_of(counts.frequencies, counts.documents, settings.idf_smoothing)
    half_life = _best_half_life(examples.take(judged), examples.take(voters), idf, threads)
    half_life = min(float(f"{_STRETCH * half_life:.2g}"), DESCRIPTIONS["half_life"].high)
    if not half_life:
        log.info("half-life: none, since counting old records less did not predict the newest ones better")
    elif counts.stores_all:
        log.info(
            f"half-life: {half_life:,g} days, since counting old records less predicted the newest better"
        )
    else:
        log.warning(
            f"a half-life of {half_life:,g} days would help, but max_memory has no room to count the records"
            f" again: train with the setting half_life={half_life:g}, or with a larger --max-memory"
        )
        return settings
    return changed(settings, {"half_life": half_life})


def _best_half_life(judged: Examples, voters: Examples, idf: Floats, threads: int) -> float:
    """The one under which the votes have the best Brier score, or 0 if that is no clear gain."""
    assert voters.weights is not None
    times = voters.weights.times[~np.isnan(voters.weights.times)]
    if not len(times) or not (span := float(np.diff(np.quantile(times, [0.01, 0.99]))[0])):
        return 0.0
    half_lives = [0.0, *(span / 2**halvings for halvings in range(_HALVINGS + 1))]
    weights = [
        WeightScale.of(voters.weights, each).effective(voters.weights, len(voters.hashes))
        for each in half_lives
    ]
    postings, scores = index_documents(voters, idf, _POSTINGS, threads), []
    for first in range(0, len(judged.hashes), _JUDGED_AT_ONCE):
        some = judged.take(np.arange(first, min(first + _JUDGED_AT_ONCE, len(judged.hashes))))
        queries = Queries(some.offsets, some.words, unit_vectors(some.offsets, some.words, some.counts, idf))
        walk = plan_walk(postings, queries, _POSTINGS)
        nearest = search_products(walk, NO_BIAS, ALL_ALLOWED, _NEIGHBOURS, workspace(postings.columns))
        scores.append(_brier_scores(nearest, voters, weights, Ragged(some.label_offsets, some.labels)))
    gains = np.concatenate(scores, axis=1)
    gains = gains - gains[0]
    best = int(gains.mean(axis=1).argmax())
    is_clear = gains[best].mean() > _STANDARD_ERRORS * gains[best].std() / math.sqrt(gains.shape[1])
    return half_lives[best] if is_clear else 0.0


def _brier_scores(nearest: Hits, voters: Examples, weights: list[Floats], truth: Ragged) -> Doubles:
    """For each array of the voters' weights, each document's score, less a constant. Higher is better."""
    rows, given = (
        row_numbers(nearest.offsets),
        Ragged(voters.label_offsets, voters.labels).take(nearest.columns),
    )
    hits = given.row_numbers()
    pairs, places = np.unique(rows[hits].astype(np.int64) << 32 | given.values, return_inverse=True)
    y_true = np.isin(pairs, truth.row_numbers().astype(np.int64) << 32 | truth.values)
    scores = np.empty((len(weights), truth.rows))
    for own, each in zip(scores, weights, strict=True):
        votes = nearest.scores.astype(np.float64) ** 3 * each[nearest.columns] + 1e-30
        shares = np.bincount(places, (votes / np.bincount(rows, votes)[rows])[hits], len(pairs))
        own[:] = np.bincount(pairs >> 32, shares * (2 * y_true - shares), truth.rows)
    return scores
