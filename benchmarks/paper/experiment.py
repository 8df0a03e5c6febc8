"""The paper's tables for one data set. Each function gives a header, then rows as they are measured."""

import functools

import mlnb
from benchmarks.paper.baselines.common import GIA, MULTINOMIAL_NB
from benchmarks.paper.baselines.em import Mixture
from benchmarks.paper.baselines.knn import knn_system
from benchmarks.paper.baselines.mixtures import mixture_state, mixture_system
from benchmarks.paper.baselines.pmm import pmm_system
from benchmarks.paper.fitting import DECODING, SMOOTHING, fitted, system_of
from benchmarks.paper.sets import DataSet, first_documents
from benchmarks.paper.system import System
from benchmarks.tables import figure
from mlnb.io.batches import batches
from mlnb.settings import PRESETS, changed
from mlnb.training.statistics import count_documents

MIXTURES = {
    "even": ("MLNB, refitted like those below", Mixture(passes=0)),
    "eq2": ("2 multinomials a label (Eq. 2), batch EM", Mixture(components=2)),
    "eq3": ("competing labels (Eq. 3), batch EM", Mixture(compete=True)),
    "stepwise": ("competing labels, stepwise EM", Mixture(compete=True, stepwise=True)),
    "both": ("both layers, stepwise EM", Mixture(components=2, compete=True, stepwise=True)),
}
SYSTEMS = ("mlnb", "nb", "knn", "pmm", *MIXTURES)
# EGIA's devices, in the order in which they are added to GIA.
_DEVICES = {
    "+ caching": {"caching": True},
    "+ reverse index": {"reverse_index": True},
    "+ rejection": {"rejection": True},
    "+ ordered list, iteration pruning": {"order": "matched_weight", "iteration_pruning": True},
    "+ removal: EGIA": {"removal": True},
}


def statistics(data: DataSet):
    """Tab. 2."""
    yield "", "labels", "words", "training documents", "labels a document"
    # Only the label sets and the vocabulary are needed, so nearly all counts may go.
    settings = mlnb.Settings(word_pairs=False, ranker=False, calibrate=False, max_counts=1)
    counts = count_documents(batches(data.whole, purpose="train"), settings, 1).counts
    sizes = len(counts.labels), len(counts.words), counts.documents
    mean = counts.label_sets.label_counts(len(counts.labels)).sum() / counts.documents
    yield data.name, *(f"{size:,}" for size in sizes), f"{mean:.3f}"


def train(data: DataSet, settings) -> mlnb.Model:
    return mlnb.train(data.train, threads=1, **vars(settings))


def naive_bayes(data: DataSet, settings, trials) -> System:
    model = train(data, changed(settings, {**MULTINOMIAL_NB, "order": "score", "shortlist": 1}))
    return fitted(system_of, model.state, SMOOTHING, data.dev, trials)


def results(data: DataSet, settings, names, trials):
    """Tab. 3, with the other systems."""
    yield "micro-F1", *data.judged, "ms a document"

    @functools.cache
    def counts():
        # The other systems need the documents themselves, and none of the counts.
        keeping = changed(settings, {"ranker": True, "snippets": 0, "max_memory": "64G", "max_counts": 1})
        return count_documents(batches(data.train, purpose="train"), keeping, 1).counts

    def build(name):
        if name == "mlnb":
            return "MLNB", System.of(train(data, settings), threads=1)
        if name == "nb":
            # The pruning that suits MLNB's sets can harm a single label, so the preset's is tried too.
            systems = [naive_bayes(data, start, trials) for start in (settings, PRESETS["paper"])]
            return "multinomial NB", max(systems, key=lambda system: system.evaluate(data.dev)[0]["micro_f1"])
        if name == "knn":
            return "kNN", knn_system(counts(), changed(settings, {"idf_smoothing": 0.5}), data.dev)
        if name == "pmm":
            return "PMM", pmm_system(counts(), settings)
        title, mixture = MIXTURES[name]
        make_system = functools.partial(mixture_system, labels=counts().labels)
        return title, fitted(
            make_system, mixture_state(counts(), settings, mixture), DECODING, data.dev, trials
        )

    for name in names:
        title, system = build(name)
        measured = [system.evaluate(documents) for documents in data.judged.values()]
        yield title, *(f"{scores['micro_f1']:.4f}" for scores, _ in measured), figure(1000 * measured[-1][1])


def ablation(data: DataSet, settings, most_documents):
    """GIA over all labels, and EGIA's devices added one by one."""
    column, documents = list(data.judged.items())[-1]
    model, documents = train(data, settings), first_documents(documents, most_documents)
    yield f"{sum(map(len, documents)):,} of {column}", "micro-F1", "ms a document", "times faster"
    # The first call loads the kernels.
    System.of(model, threads=1).evaluate(first_documents(documents, 1))
    options, slowest = {}, None
    for title, device in {"GIA": GIA, **_DEVICES}.items():
        options |= device
        scores, seconds = System.of(model, threads=1, **options).evaluate(documents)
        slowest = slowest or seconds
        yield title, f"{scores['micro_f1']:.4f}", figure(1000 * seconds), figure(slowest / seconds)


def searches(data: DataSet, settings, trials, seeds=3):
    """Both searches from the same start, with as many trials."""
    yield f"micro-F1 on dev after {trials} trials", "start", *(f"seed {seed}" for seed in range(seeds))
    for title, method in {"Random Optimization": "random", "SPSA": "spsa"}.items():
        options = {"preset": settings.preset, "method": method, "trials": trials, "threads": 1}
        runs = [mlnb.tune(data.train, dev=data.dev, seed=seed, **options) for seed in range(seeds)]
        yield title, f"{runs[0].start_score:.4f}", *(f"{run.score:.4f}" for run in runs)
