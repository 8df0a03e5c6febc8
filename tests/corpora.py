"""Seeded random corpora, and views of a model that the core's tests share."""

import functools
import pickle
import random

import mlnb
from mlnb.model.inspection import counts_of
from mlnb.naive_bayes.counts import count_unit
from mlnb.text.words import readable
from mlnb.update.rebuild import rebuild

# The decoder with fitted weights.
EGIA = {"preset": "fast", "ranker": False}
# Everything that the reference depends on, so that the presets can change.
PLAIN = EGIA | {
    "calibrate": False,
    "word_pairs": False,
    "lead_weight": 1,
    "weighting": "log",
    "prune_period": 0,
    "prune_threshold": 0,
    "prune_discount": 1,
    "max_counts": 0,
    "mass_smoothing": 5,
    "max_postings": 0,
    "label_weight": 0.3,
    "background_share": 0.4,
    "query_power": 0.3,
    "size_prior": 0.1,
    "uniform_prior": 0.01,
    "prior_exponent": 0.2,
    "frequency_weight": 0,
    "label_bonus": 0,
    "posting_budget": 0,
    "shortlist": 0,
    "order": "score",
    "iteration_pruning": False,
    "rejection": False,
    "removal": False,
}


def corpus(documents, labels=12, seed=0, length=14):
    """Texts and their label lists. Labels share words with their neighbours, and low ones are commoner."""
    chance = random.Random(seed)
    commonness = [1 / (label + 2) for label in range(labels)]
    texts, label_sets = [], []
    for _ in range(documents):
        own = sorted(set(chance.choices(range(labels), commonness, k=chance.choice([1, 1, 2, 3, 4]))))
        words = [
            f"w{6 * chance.choice(own) + int(chance.triangular(0, 14, 3))}"
            if chance.random() < 0.7
            else f"x{int(chance.paretovariate(0.6)) % 500}"
            for _ in range(chance.randint(length // 2, 2 * length))
        ]
        texts.append(" ".join(words))
        label_sets.append([f"L{label:03}" for label in own])
    return texts, label_sets


def plain_model(texts, labels, **settings):
    return mlnb.train(texts, labels, threads=1, **(PLAIN | settings))


def options_of(kind):
    """A preset's name, or `egia`, as keywords for training."""
    return EGIA if kind == "egia" else {"preset": kind}


@functools.cache
def shared_model(preset):
    """With the preset's own settings, on `corpus(600)`."""
    return mlnb.train(*corpus(600), threads=1, **options_of(preset))


def file_bytes(model):
    """A model's pickle holds its file."""
    return pickle.dumps(model)


def state_of(model):
    return model.state


def rebuilt(model):
    """With no edit pending."""
    return mlnb.Model(rebuild(model.state, 1))


def pending(model):
    return model.describe()["pending"]


def source_of(model, name):
    return next(source for source in state_of(model).sources.members if source.name == name)


def stored_counts(model):
    """The table of counts, by (word, label)."""
    counts, unit = counts_of(model.state), count_unit(model.settings)
    offsets, labels, amounts = counts.table.offsets, counts.table.columns(), counts.table.amounts()
    return {
        (readable(word), model.labels[labels[cell]]): amounts[cell] / unit
        for row, word in enumerate(counts.spellings)
        for cell in range(offsets[row], offsets[row + 1])
    }


def label_sets(predictions):
    return [set(prediction.labels) for prediction in predictions]


def micro_f1(predictions, truth):
    pairs = list(zip(label_sets(predictions), map(set, truth), strict=True))
    return 2 * sum(len(given & true) for given, true in pairs) / sum(len(a) + len(b) for a, b in pairs)
