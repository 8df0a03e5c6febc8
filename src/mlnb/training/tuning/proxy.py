"""Cheap, approximate trials for a decoder whose list of labels is uncut, as the paper's is.

With many labels a true trial reads hundreds of thousands of postings a document, so minutes buy only a few.
A proxy evaluation searches each text once, and keeps its top labels and those that fit its words best.
"""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from mlnb.arrays import Bools, Ragged
from mlnb.evaluation.measures import CUTOFFS, RankMeasures
from mlnb.naive_bayes.answers import Selection, answer
from mlnb.naive_bayes.decoder import Decoder, Shortlist, plan_search, propose, shortlist_of
from mlnb.naive_bayes.search import ALL_ALLOWED, Matches, workspace
from mlnb.records import Documents
from mlnb.reporting import captured, progress
from mlnb.settings import DESCRIPTIONS, Settings, changed
from mlnb.state import ModelState
from mlnb.text.terms import Terms
from mlnb.threads import ordered_map
from mlnb.training.blocks import Labelled
from mlnb.training.folds import pieces_of
from mlnb.training.metric import Metric
from mlnb.training.sampling import sample_rows
from mlnb.training.statistics import read_dev
from mlnb.training.tuning import RANKING_METRICS
from mlnb.training.tuning.study import SearchBudget, Study
from mlnb.training.tuning.trials import ModelBuilder, TrialResult

# Each level of a sweep keeps a quarter of the counts of the one before.
_DIVISOR = 4
# The sweep ends at a level that scores less than this share of the best level's score.
_LEAST_SHARE = 0.9
_TOP_RANKED, _BEST_FITTING, _TRIALS = 200, 100, 100
# A search has stalled if it ends within this factor of its start's score.
_STALLED = 1.1
# Documents are taken until their postings, at 8 bytes each, are this many.
_MOST_POSTINGS = 30_000_000
# These change which postings are read.
_FIXED = {"query_power", "posting_budget", "shortlist"}


def sweep_pruning(
    study: Study, builder: ModelBuilder, state: ModelState, names: Sequence[str], threads: int
) -> None:
    """Give `study` one trial for each level, from that of `state` down to about one count a label.

    The decoder is fitted again at each level. Heavy pruning can win by far, but only with other smoothing and
    another prior. Neither change gains alone, so a local search does not find the pair.
    """
    by_proxy, best_score = proxy_settings(state, names), 0.0
    while by_proxy and study.spent() < 1:
        fitted = search_by_proxy(study, state, builder.data.dev, by_proxy, threads)
        (result,) = study.run_trials([fitted])
        best_score, kept = max(best_score, result.score), state.sizes.counts // _DIVISOR
        if "max_counts" not in names or kept < len(state.labels) or study.spent() >= 1:
            return
        if result.score < _LEAST_SHARE * best_score:
            return
        with captured():
            state = builder.state(changed(fitted, {"max_counts": kept}), threads)


def proxy_settings(state: ModelState, names: Sequence[str]) -> list[str]:
    """The settings that can be searched by proxy; none if that would neither save time nor serve a sweep."""
    settings = state.settings
    is_useful = len(state.labels) > _TOP_RANKED + _BEST_FITTING or "max_counts" in names
    if settings.ranker or settings.shortlist or state.targets or not is_useful:
        return []
    return [name for name in names if DESCRIPTIONS[name].stage == "decode" and name not in _FIXED]


def search_by_proxy(
    main: Study, state: ModelState, dev: Sequence[Documents], names: Sequence[str], threads: int
) -> Settings:
    """The best settings of a search that takes at most half of the time that `main` has left."""
    now = time.monotonic()
    budget = SearchBudget(max(main.budget.started + main.budget.seconds - now, 1e-3) / 2, _TRIALS, now)
    progress("tuning by proxy")
    proxy = ProxyEvaluation(
        state, read_dev(dev, state.settings, threads, state.is_text), main.metric, threads
    )
    study = Study(
        state.settings, main.metric, proxy.run_batch, main.optimizer_type, budget, stage="tuning by proxy"
    )
    study.run(names, state, 1)
    # Long steps come only after a stalled search: taken first, they can lead to a poorer optimum.
    if (reached := study.best[1].score) <= _STALLED * study.first.score:
        study.budget = budget._replace(trials=2 * _TRIALS)
        study.probe(names, state)
        if study.best[1].score > reached:
            study.run(names, state, 1)
    return study.best[0]


class ProxyEvaluation:
    """Scores decoding settings on shortlists that were made once."""

    def __init__(self, state: ModelState, dev: Labelled, metric: str, threads: int) -> None:
        self._index, self._name, self._threads = state.index, metric, threads
        whole = Decoder(state.index, state.settings)
        by_words = {"order": "score", "shortlist": _BEST_FITTING, "prior_exponent": 0, "frequency_weight": 0}
        fitting = Decoder(state.index, changed(state.settings, by_words))
        # In order of their hashes, so that the first documents are a fair sample.
        pieces = pieces_of(dev.take(sample_rows(dev.hashes)), state.labels.by_id)
        self._shortlists: list[Shortlist] = []
        for shortlist in ordered_map(lambda piece: _truncated(piece[0], whole, fitting), pieces, threads):
            self._shortlists.append(shortlist)
            if sum(len(each.matches.values) for each in self._shortlists) > _MOST_POSTINGS:
                break
        self._truths = [truth for _, truth in pieces[: len(self._shortlists)]]
        listed = [each.listed for each in self._shortlists]
        self._metric = Metric.of(listed, self._truths, state.settings.metric)

    def run_batch(self, batch: Sequence[Settings]) -> Iterator[TrialResult]:
        score = self._score_rankings if self._name in RANKING_METRICS else self._score_sets
        return (TrialResult(score(Decoder(self._index, settings))) for settings in batch)

    def _score_rankings(self, decoder: Decoder) -> float:
        def rank(shortlist: Shortlist) -> Ragged:
            decision = decoder.decide(decoder.rescored(shortlist), False)
            best, space = Selection(False, 0.0, 0, max(CUTOFFS)), workspace(self._index.postings.columns)
            (offsets, labels, _), _ = answer(decision, best, ALL_ALLOWED, space)
            return Ragged(offsets, labels)

        ranks = RankMeasures()
        for truth, ranking in zip(
            self._truths, ordered_map(rank, self._shortlists, self._threads), strict=True
        ):
            ranks.add(truth, ranking)
        return ranks.scores()[self._name]

    def _score_sets(self, decoder: Decoder) -> float:
        def choose(shortlist: Shortlist) -> Bools:
            return decoder.decide(decoder.rescored(shortlist), True).chosen

        return self._metric.score(np.concatenate(list(ordered_map(choose, self._shortlists, self._threads))))


def _truncated(terms: Terms, whole: Decoder, fitting: Decoder) -> Shortlist:
    index, scorer, space = whole.index, whole.scorer, workspace(whole.index.postings.columns)
    search, _ = plan_search(terms.bare(), index, scorer)
    listed, best = (
        Ragged(*propose(search, each.scorer, ALL_ALLOWED, 0, space)[:2]) for each in (whole, fitting)
    )
    kept = listed.where((listed.ranks() < _TOP_RANKED) | listed.found_in(best))
    shortlist = shortlist_of(search, *kept, scorer, space)
    # Copies let go of the room that was made for every posting. Each trial has ratios of its own.
    matches = Matches._make(each.copy() for each in shortlist.matches)
    return shortlist._replace(matches=matches, ratios=matches)
