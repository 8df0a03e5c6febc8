import itertools
import math
from collections import Counter

import numpy as np
import pytest

import mlnb
from benchmarks.paper.baselines.common import GIA, MULTINOMIAL_NB
from benchmarks.paper.baselines.em import Mixture, fit_mixture
from benchmarks.paper.baselines.knn import knn_system
from benchmarks.paper.baselines.mixtures import mixture_state, mixture_system
from benchmarks.paper.baselines.pmm import pmm_system
from benchmarks.paper.system import System
from mlnb.arrays import offsets_of
from mlnb.io.batches import batches
from mlnb.naive_bayes.examples import NO_IDENTITIES, Examples
from mlnb.settings import PRESETS, changed
from mlnb.strings import Strings
from mlnb.training.statistics import count_documents

# The baselines compile kernels of their own.
pytestmark = pytest.mark.slow

WORDS, LABELS = 30, 4
SETTINGS = changed(PRESETS["paper"], {"prune_threshold": 0, "iteration_pruning": False})


def planted(components, most_labels, documents=3000, length=60, seed=0):
    """Multinomials [label, component, word], the components' weights, and counts and label sets from them."""
    random = np.random.default_rng(seed)
    multinomials = random.dirichlet(np.full(WORDS, 0.3), (LABELS, components))
    weights = np.arange(1, components + 1) / np.arange(1, components + 1).sum()
    sets = [np.sort(random.choice(LABELS, random.integers(most_labels) + 1, False)) for _ in range(documents)]
    counts = [
        random.multinomial(length, multinomials[own, random.choice(components, len(own), p=weights)].mean(0))
        for own in sets
    ]
    return multinomials, weights, np.array(counts), sets


def fit(counts, sets, mixture, pseudo_count=0.1):
    rows, words = np.nonzero(counts)
    blank = Strings.blank(len(sets))
    examples = Examples(
        offsets_of(np.count_nonzero(counts, axis=1)),
        words.astype(np.int32),
        counts[rows, words].astype(np.float32),
        offsets_of(list(map(len, sets))),
        np.concatenate(sets).astype(np.int32),
        np.zeros(len(sets), np.uint64),
        blank,
        blank,
        None,
        NO_IDENTITIES,
    )
    fitted = fit_mixture(examples, examples.counts, (WORDS, LABELS), mixture, pseudo_count)
    dense = np.full((LABELS, mixture.components, WORDS), float(pseudo_count))
    dense[fitted.cell_labels, :, fitted.cell_words] += fitted.counts
    return fitted, dense / dense.sum(axis=2, keepdims=True)


def matched(found, true):
    """Each label's components in the order that fits best, and the largest total variation distance."""
    orders = [list(order) for order in itertools.permutations(range(true.shape[1]))]
    distances = np.array([np.abs(found[:, order] - true).sum(axis=2).max(axis=1) / 2 for order in orders])
    return [orders[best] for best in distances.argmin(axis=0)], distances.min(axis=0).max()


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize(("components", "compete"), [(1, True), (2, False), (2, True)])
def test_em_recovers_planted_parameters(components, compete, stepwise):
    true, weights, counts, sets = planted(components, 3 if compete else 1)
    assert matched(fit(counts, sets, Mixture(components, passes=0))[1], true)[1] > 0.2
    fitted, found = fit(counts, sets, Mixture(components, compete, stepwise, 15 if stepwise else 30))
    orders, distance = matched(found, true)
    assert distance < 0.04
    for label, order in enumerate(orders):
        chosen = fitted.choices[np.concatenate(sets) == label].mean(axis=0)
        assert chosen[order] == pytest.approx(weights, abs=0.06)


@pytest.mark.parametrize("pseudo_count", [0.01, 1])
@pytest.mark.parametrize(("components", "compete"), [(1, True), (3, False), (3, True)])
def test_batch_em_never_lowers_its_objective(components, compete, pseudo_count):
    *_, counts, sets = planted(2, 3, documents=100, length=8)
    rises = np.diff(fit(counts, sets, Mixture(components, compete, passes=40), pseudo_count)[0].objectives)
    assert rises.min() > -1e-8
    assert rises.sum() > 1


def test_the_objective_of_the_pmm_is_its_log_posterior():
    *_, counts, sets = planted(1, 3, documents=50)
    found = fit(counts, sets, Mixture(compete=True, passes=2), 1)[1][:, 0]
    likelihood = sum(row @ np.log(found[own].mean(axis=0)) for row, own in zip(counts, sets, strict=True))
    objective = fit(counts, sets, Mixture(compete=True, passes=3), 1)[0].objectives[-1]
    assert objective == pytest.approx(likelihood + np.log(found * WORDS).sum())


def test_stepwise_em_gets_further_than_batch_em_in_as_many_passes():
    true, _, counts, sets = planted(1, 3)
    batch, stepwise = (
        matched(fit(counts, sets, Mixture(1, True, each, 2))[1], true)[1] for each in (False, True)
    )
    assert stepwise < batch


def written(counts, sets):
    texts = [" ".join(f"w{word}" for word in np.repeat(np.arange(WORDS), row)) for row in counts]
    return texts, [[f"l{label}" for label in own] for own in sets]


class Task:
    def __init__(self, components):
        *_, counts, sets = planted(components, 2, documents=700, length=25)
        self.train, self.test = (counts[:600], sets[:600]), (counts[600:], sets[600:])
        stream = batches(*written(*self.train), purpose="train")
        self.counts = count_documents(stream, changed(SETTINGS, {"ranker": True}), 1).counts
        self.dev = list(batches(*written(*self.test), purpose="evaluate"))

    def model(self, **changes):
        return mlnb.train(*written(*self.train), **vars(changed(SETTINGS, changes)))

    def sets(self, system):
        rows = system.choose(self.dev[0])
        return [sorted(own.tolist()) for own in np.split(rows.values, rows.offsets[1:-1])]


@pytest.fixture(scope="module")
def task():
    return Task(1)


def greedy(score):
    chosen = []
    while len(chosen) < LABELS:
        best = max(([*chosen, label] for label in range(LABELS) if label not in chosen), key=score)
        if chosen and score(best) <= score(chosen):
            break
        chosen = best
    return sorted(chosen)


def test_the_pmm_follows_equation_4(task):
    found = fit(*task.train, Mixture(compete=True), 1)[1][:, 0]
    expected = [greedy(lambda own, row=row: row @ np.log(found[own].mean(axis=0))) for row in task.test[0]]
    assert task.sets(pmm_system(task.counts, SETTINGS)) == expected
    assert max(map(len, expected)) > 1


def test_multinomial_nb_follows_equation_1(task):
    counts, sets = task.train
    shares = np.array([np.isin(np.arange(LABELS), own) / len(own) for own in sets])
    table = shares.T @ counts
    smoothed = 0.1 * table / table.sum(axis=1, keepdims=True) + 0.9 / WORDS
    scores = task.test[0] @ np.log(smoothed).T + np.log(np.count_nonzero(shares, axis=0))
    model = task.model(weighting="none", label_weight=0.1, background_share=0)
    assert task.sets(System.of(model, **MULTINOMIAL_NB)) == scores.argmax(axis=1)[:, None].tolist()


def test_gia_is_egia_without_the_devices_that_change_answers(task):
    model = task.model(weighting="none", label_weight=0.9)
    exact = task.sets(System.of(model, rejection=False, removal=False))
    assert task.sets(System.of(model, **GIA)) == exact
    assert max(map(len, exact)) > 1


@pytest.mark.parametrize("weighting", ["online_tfidf", "log"])
def test_a_mixture_without_either_layer_is_mlnb(task, weighting):
    settings = changed(SETTINGS, {"weighting": weighting})
    texts = written(*task.test)[0]
    found = mlnb.Model(mixture_state(task.counts, settings, Mixture())).predict(texts, top_k=LABELS)
    expected = task.model(weighting=weighting).predict(texts, top_k=LABELS)
    assert found.to_sparse().toarray() == pytest.approx(expected.to_sparse().toarray(), abs=1e-4)


def test_components_help_where_a_label_has_several_senses():
    task, settings = Task(2), changed(SETTINGS, {"weighting": "none", "label_weight": 0.9})
    systems = (
        mixture_system(mixture_state(task.counts, settings, mixture, 0.1), task.counts.labels)
        for mixture in (Mixture(1, True), Mixture(2, True, True, 15))
    )
    one, two = (system.evaluate(task.dev)[0]["micro_f1"] for system in systems)
    assert two > one + 0.03


def test_knn_scores_as_the_best_of_the_plain_votes(task):
    (counts, sets), (test_counts, truth) = task.train, task.test
    idf = np.log((len(counts) + 1) / (np.count_nonzero(counts, axis=0) + 0.5))
    stored, asked = (np.log1p(each) * idf for each in (counts, test_counts))
    cosines = (asked / np.linalg.norm(asked, axis=1)[:, None]) @ (stored.T / np.linalg.norm(stored, axis=1))

    def plain(k, share):
        for row in cosines:
            votes = Counter()
            for near in np.argsort(-row)[:k]:
                votes.update(dict.fromkeys(sets[near].tolist(), row[near] ** 3))
            yield {label for label in votes if votes[label] >= share * max(votes.values())}

    def micro_f1(chosen):
        pairs = list(zip(chosen, truth, strict=True))
        return 2 * sum(len(own & {*true}) for own, true in pairs) / sum(len(a) + len(b) for a, b in pairs)

    best = max(
        micro_f1(plain(k, share))
        for k in (1, 3, 5, 10, 20, 50)
        for share in (0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)
    )
    system = knn_system(task.counts, changed(SETTINGS, {"idf_smoothing": 0.5}), task.dev)
    assert math.isclose(system.evaluate(task.dev)[0]["micro_f1"], best)


def test_systems_that_need_the_documents_say_so(task):
    with pytest.raises(mlnb.UsageError, match="every training document"):
        pmm_system(task.model().state.store.segments[0], SETTINGS)
