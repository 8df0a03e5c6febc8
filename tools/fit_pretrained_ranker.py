"""Fits the pretrained rankers: `python -m tools.fit_pretrained_ranker DATA_FOLDER [PRESET]...`.

There is one for models with stored documents, and one for those without. It reads only `train` files.

Small models are trained on a few rows of each set, and their evidence on other rows is pooled. No set has
full texts, so some are made by joining records on one subject.
"""

import json
import logging
import random
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import mlnb
from benchmarks.datasets import label_names_of, read_rows, unpack
from mlnb.naive_bayes.decoder import Decoder
from mlnb.ranking.candidates import Sources
from mlnb.ranking.network import Network, empty_network, fixed_network, log_odds_of
from mlnb.ranking.ranker import Ensemble, Ranker, pretrained_file
from mlnb.ranking.thresholds import Rule
from mlnb.settings import Settings
from mlnb.training.fit_network import fit_network, platt_scaling
from mlnb.training.fit_ranker import fit_rule
from mlnb.training.folds import pieces_of
from mlnb.training.metric import TrainingBatch, metric_of
from mlnb.training.train import dev_of

# Scores from few documents are reported on the sets that are not here.
SETS = ("tib-sid", "kirjastonhoitaja", "debtags", "cooking", "clinc-oos", "told-br")
_JOINED_SETS = ("tib-sid", "kirjastonhoitaja")
_NARROW_SETS, _NARROW_TASKS = ("tib-sid", "debtags", "cooking", "clinc-oos"), 150
_SIZES, _JOINED_SIZES = (0, 5, 20, 60, 300, 2000), (0, 5, 20, 60, 200)
_FIRST_SIZES = (1, 1, 1, 2, 2, 3, 3, 8, 12, 35)
_ASKED, _JOINED_ASKED = 500, 250
# On evidence unlike any here, a mean of networks and the sources' fixed weights strays less than one network.
_NETWORKS, _FIXED_SHARE = 2, 0.2

Row = tuple[str, list[str]]


def rows_by_label(rows: list[Row]) -> dict[str, list[Row]]:
    by_label = defaultdict(list)
    for row in rows:
        for label in row[1]:
            by_label[label].append(row)
    return by_label


def joined(rows: list[Row], count: int, chance: random.Random) -> list[Row]:
    """Long texts: a record, then others that share a label with it, among some on anything."""
    by_label, texts = rows_by_label(rows), []
    for text, labels in chance.sample(rows, count):
        size = round(4 * 15 ** chance.random())
        related = [chance.choice(by_label[chance.choice(labels)]) for _ in range(size)]
        others = list({row[0]: row for row in related + chance.sample(rows, size // 3)}.values())
        chance.shuffle(others)
        shared = Counter(label for _, own in others for label in own)
        main = [label for label, times in shared.items() if times >= max(len(others) / 5, 3)]
        texts.append((" ".join([text, *(own for own, _ in others if own != text)]), [*labels, *main]))
    return texts


def narrow_task(rows: list[Row], chance: random.Random) -> tuple[list[Row], list[Row], Any]:
    """A first try: a handful of labels with a few rows each. In half of these the labels are mere codes."""
    by_label = rows_by_label(rows)
    frequent = [label for label, own in by_label.items() if len(own) >= 30]
    chosen = chance.sample(frequent, min(chance.choice([2, 2, 3, 4, 6]), len(frequent)))
    names = dict(zip(chosen, chosen if chance.random() < 0.5 else map(str, range(len(chosen))), strict=False))
    most, words = chance.choice([1, 2, 4, 10]), chance.choice([4, 10, 1000])
    known, asked = [], []
    for label in chosen:
        own = [
            (" ".join(text.split()[:words]), [names[each] for each in labels if each in names])
            for text, labels in chance.sample(by_label[label], most + 4)
        ]
        known, asked = known + own[: chance.randint(1, most)], asked + own[most:]
    return known, asked, None


def tasks(data: Path, work: Path) -> Iterator[tuple[list[Row], list[Row], Any]]:
    """Rows to train on, rows to label, and the label names."""
    for name in SETS:
        chance = random.Random(name)
        texts, labels = read_rows(unpack(data / name, work) / "train.tsv")
        rows = list(dict(zip(texts, labels, strict=True)).items())
        chance.shuffle(rows)
        known, asked = rows[: len(rows) * 2 // 3], rows[len(rows) * 2 // 3 :]
        names = label_names_of(data / name) or {label: label for own in labels for label in own}
        for size in _SIZES:
            yield chance.sample(known, min(size, len(known))), chance.sample(asked, _ASKED), names
        for size in _FIRST_SIZES:
            yield chance.sample(known, size), chance.sample(asked, _ASKED // 5), names
        for size in _SIZES[2:4]:
            yield chance.sample(known, size), chance.sample(asked, _ASKED // 2), None
        if name in _NARROW_SETS:
            yield from (narrow_task(rows, chance) for _ in range(_NARROW_TASKS))
        if name in _JOINED_SETS:
            for size in _JOINED_SIZES:
                yield joined(known, size, chance), joined(asked, _JOINED_ASKED, chance), names
            for size in (len(known) // 10, len(known)):
                yield known[:size], joined(asked, _JOINED_ASKED, chance), names


def evidence_of(
    known: list[Row], asked: list[Row], names: Any, preset: str, every: Sources
) -> list[TrainingBatch]:
    """The evidence of a model of the known rows on the asked ones, with the features of `every` source."""
    texts, labels = [text for text, _ in known], [own for _, own in known]
    if not any(labels):
        texts, labels = [], []
    if not (texts or names):
        return []
    state = mlnb.train(
        texts, labels, preset=preset, label_names=names, calibrate=False, unlabelled="negative"
    ).state
    documents = dev_of(tuple(map(list, zip(*asked, strict=True))), state.settings, None, 1)
    decoder, batches = Decoder(state.index, state.settings), []
    # A model may lack a source, as `fast` does spelling correction on a huge vocabulary.
    columns = [every.features.index(name) for name in state.sources.features]
    fading = tuple(columns[column] for column in state.sources.fading_columns())
    for terms, truth in pieces_of(documents, state.labels.by_id):
        candidates, _ = state.sources.gather(decoder, terms)
        evidence = np.zeros((len(candidates.labels), len(every.features)), np.float32)
        evidence[:, columns] = candidates.evidence
        candidates = candidates._replace(evidence=evidence)
        batches.append(TrainingBatch(candidates, truth, terms.offsets, 0, fading))
    return batches


def fitted(sources: Sources, batches: list[TrainingBatch]) -> dict[str, Any]:
    """The contents of the pretrained ranker's file."""
    features, metric = sources.features, metric_of(batches, "micro_f1")
    evidence = np.concatenate([batch.candidates.evidence for batch in batches])
    weights = np.ones(len(evidence), np.float32)
    fading = max(batch.fading for batch in batches)
    each = [fit_network(evidence, metric.y_true, weights, seed, 1, fading) for seed in range(_NETWORKS)]
    shares = [(1 - _FIXED_SHARE) / _NETWORKS] * _NETWORKS + [_FIXED_SHARE]
    each.append(fixed_network(sources, ignored=()))
    network = Network(
        np.hstack([own.hidden_weights for own in each]),
        np.concatenate([own.output_weights * share for own, share in zip(each, shares, strict=True)]),
        sum(own.output_bias * share for own, share in zip(each, shares, strict=True)),
        each[0].lowest,
        each[0].highest,
    )
    network = network.rescaled(*platt_scaling(log_odds_of(network, evidence), metric.y_true))
    ranker = Ranker(network, Rule(), 0, Ensemble(empty_network(len(features))))
    rule = fit_rule(ranker, batches, metric, np.zeros(metric.labels.max() + 1, np.float32), Settings())
    columns = zip(features, network.hidden_weights, network.lowest, network.highest, strict=True)
    return {
        "sets": SETS,
        "rule": rule._asdict(),
        "output_bias": _rounded(network.output_bias),
        "output_weights": _rounded(network.output_weights),
        "features": {
            name: {"lowest": _rounded(lowest), "highest": _rounded(highest), "weights": _rounded(own)}
            for name, own, lowest, highest in columns
        },
    }


def _rounded(values: Any) -> Any:
    return np.round(np.asarray(values, np.float64), 4).tolist()


def main(data: Path, presets: list[str]) -> None:
    logging.getLogger("mlnb").setLevel(logging.ERROR)
    for preset in presets:
        state = mlnb.train(label_names={"label": "name"}, preset=preset).state
        with tempfile.TemporaryDirectory() as work:
            every = (evidence_of(*task, preset, state.sources) for task in tasks(data, Path(work)))
            batches = [batch for own in every for batch in own]
        contents = json.dumps(fitted(state.sources, batches), separators=(",", ":"))
        pretrained_file(state.settings).write_text(contents.replace('},"', '},\n"') + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["accurate", "fast"])
