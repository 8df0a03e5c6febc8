"""Records the broad samples of the installed mlnb's model format: generated models, and what they answer.

    python tests/storage/released/record.py
    python tests/storage/released/record.py ADDITION    # models with what was added within a format

It adds files and refuses to replace any. Those of format 1 come from version 0.1.0 (commit a767377).
"""

import itertools
import json
import lzma
import pickle
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse

import mlnb

FOLDER = Path(__file__).parent
KINDS = ["accurate", "fast", "paper", "features", "updated", "merged", "slim", "pickle"]
FEATURE_COUNT = 2000
# Each addition's folder has these kinds. Only their answers are recorded: how they learn more may improve.
ADDITIONS = {
    "2-phrases": ["blended", "exclusive", "names", "biased"],
    "2-best": ["best"],
    "2-corrections": ["corrected"],
    "2-vocabulary": ["vocabulary"],
    "2-derived": ["derived"],
}


class Corpus:
    """Made-up subjects in three levels. Siblings share words and occur together, and a few are frequent."""

    def __init__(self):
        self.random = random.Random(1)
        stems = ["".join(letters) for letters in itertools.product("bdkmt", "aou", "fgnv", "aiou", "bkmp")]
        self.random.shuffle(stems)
        self.common, self.group_words, self.label_words = stems[:60], stems[60:120], stems[120:]
        self.common += ["écorce", "Straße", "猫魚", "x86"]
        self.feature_numbers = {}

    def hierarchy(self):
        pairs = [(f"field{group % 5}", f"group{group}") for group in range(30)]
        pairs += [(f"group{label % 30}", f"s{label}") for label in range(300)]
        return pairs + [(f"group{(label + 7) % 30}", f"s{label}") for label in range(0, 300, 25)]

    def name(self, label):
        """One word, two words, or the name of the label before it with a word more."""
        own, other = self.label_words[2 * label], self.group_words[label % 30]
        return [own, f"{self.label_words[2 * label - 2]} {own}", f"{own} {other}"][label % 3].title()

    def names(self, labels):
        return {f"s{label}": self.name(label) for label in labels if label % 7 != 6}

    def phrase(self, label):
        roll, choice = self.random.random(), self.random.choice
        if roll < 0.12:
            return self.name(label)
        if roll < 0.4:
            return choice(self.label_words[2 * label : 2 * label + 3]) + choice(["", "", "s", "ing"])
        if roll < 0.65:
            return self.group_words[label % 30 + choice([0, 30])]
        return choice(self.common if roll < 0.95 else self.label_words[:600])

    def document(self, length, label_count):
        weights = [1 / (rank + 2) for rank in range(label_count)]
        first, other = self.random.choices(range(label_count), weights, k=2)
        if self.random.random() < 0.4:
            first = self.random.randrange(label_count)
        sibling = (first + 30 * self.random.randint(1, 2)) % label_count
        labels = sorted({first, *self.random.sample([sibling, other], self.random.choice([0, 0, 1, 1, 2]))})
        text = " ".join(self.phrase(self.random.choice(labels)) for _ in range(length))
        return text, [f"s{label}" for label in labels]

    def documents(self, count, label_count=270):
        lengths = [250 if row % 100 == 99 else self.random.randint(3, 9) for row in range(count)]
        texts, labels = zip(*(self.document(length, label_count) for length in lengths), strict=True)
        return list(texts), list(labels)

    def queries(self):
        # The longest ones run out of the budgets of postings.
        lengths = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30] * 2 + [60, 150, 400]
        texts = [self.document(length, 300)[0] for length in lengths]
        return [*texts, " ".join(self.documents(300)[0]), "ÉCORCE, strasse; 猫魚!", "unseen", ""]

    def numbered(self, texts):
        """Each text as a list of feature numbers."""
        numbers = self.feature_numbers
        return [[numbers.setdefault(word, len(numbers) + 1) for word in text.split()] for text in texts]


def as_input(documents):
    """Texts as they are, and lists of feature numbers as a matrix."""
    if isinstance(documents[0], str):
        return documents
    counts = [np.bincount(np.array(row, int), minlength=FEATURE_COUNT) for row in documents]
    return scipy.sparse.csr_array(np.array(counts))


def predictions(model, queries, **options):
    rows = model.predict(as_input(queries), **options)
    return [{"labels": row.labels, "scores": row.scores, "names": row.names} for row in rows]


def explanations(model, query):
    return [
        {
            "label": each.label,
            "name": each.name,
            "score": each.score,
            "matched_name": each.matched_name,
            "partial_name": each.partial_name,
            "words": [[word.word, word.weight, [list(span) for span in word.spans]] for word in each.words],
            "neighbours": [[near.id, near.similarity, near.snippet] for near in each.neighbours],
        }
        for each in model.explain(query if isinstance(query, str) else as_input([query]), top_k=3)
    ]


def answers(model, inputs):
    """What the model predicts under each of the recorded options."""
    return {name: predictions(model, inputs["queries"], **each) for name, each in inputs["options"].items()}


def explained(model, inputs):
    return [explanations(model, inputs["queries"][row]) for row in inputs["explained"]]


def brief_answers(model, inputs):
    queries = inputs["queries"] + inputs["additions"][:8]
    return {"sets": predictions(model, queries), "top_k": predictions(model, queries, top_k=3)}


def counts_of(model):
    """Each word's cells, which a file may leave to be derived."""
    offsets, cells = model._parts.counts.table
    return [sorted(own.tolist()) for own in np.split(cells, offsets[1:-1])]


def updated(model, inputs):
    return model.update(as_input(inputs["additions"]), inputs["added_labels"], **inputs["update_options"])


def merged(model, inputs):
    """With a model that the running code trains. That one is the smaller, so what was fitted stays."""
    settings = {"preset": model.settings.preset, "stem": model.settings.stem}
    return mlnb.merge([mlnb.train(as_input(inputs["additions"]), inputs["added_labels"], **settings), model])


def make_samples():
    """Each kind's model, and the inputs to question it with."""
    corpus = Corpus()
    (texts, labels), dev = corpus.documents(700), corpus.documents(300)
    later, (additions, added_labels) = corpus.documents(150, 285), corpus.documents(40, 300)
    inputs = {
        "queries": corpus.queries(),
        "options": {
            "sets": {},
            "top_k": {"top_k": 8},
            "threshold": {"threshold": 0.15},
            "only": {"only": ["field1", "group0", "s2"], "top_k": 3},
            "exclude": {"exclude": ["field0", "group1", "s2"]},
            "set sizes": {"min_labels": 2, "max_labels": 3},
        },
        "explained": [2, 4, 6, 8, 10, 19, 21, 24, 28],
        "additions": additions,
        "added_labels": [[*own, "new"] if row < 4 else own for row, own in enumerate(added_labels)],
        "update_options": {"drop_labels": ["s3"], "label_names": {"new": corpus.common[0]}},
    }
    numbered = inputs | {key: corpus.numbered(inputs[key]) for key in ("queries", "additions")}
    tree = {"hierarchy": corpus.hierarchy()}
    named = tree | {"label_names": corpus.names(range(300))}
    half = texts[:350], labels[:350]
    accurate = mlnb.train(texts, labels, dev=dev, stem="english", **named)
    small = mlnb.train(*half, metric="macro_f1", parent_smoothing=2, **named)
    models = {
        "accurate": accurate,
        "fast": mlnb.train(texts, labels, preset="fast", dev=dev, stem="english", **named),
        "paper": mlnb.train(texts, labels, preset="paper", **tree),
        "features": mlnb.train(as_input(corpus.numbered(texts)), labels, **tree),
        "updated": small.update(*later, drop_labels=["s5"]),
        "merged": mlnb.merge([mlnb.train(*half, **named), mlnb.train(*later)], dev=dev),
        "slim": accurate.slim(),
        "pickle": small,
    }
    return {kind: (model, numbered if kind == "features" else inputs) for kind, model in models.items()}


def with_vocabulary(corpus, texts, labels):
    """Two languages, notations, a retired concept, a dropped label and a precision."""
    rows = [f"s{label},{label}.5,{corpus.name(label)},nimi {label}" for label in range(300) if label != 9]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "subjects.csv")
        path.write_text("\n".join(["uri,notation,label_en,label_fi", *rows, "s9,,,"]), encoding="utf-8")
        options = {"hierarchy": corpus.hierarchy(), "precision": 0.8}
        return mlnb.train(texts, labels, vocabulary=path, **options).update(drop_labels=["s11"])


def make_added_samples(addition):
    corpus, inputs = Corpus(), make_samples()["accurate"][1]
    named = {"hierarchy": corpus.hierarchy(), "label_names": corpus.names(range(300))}
    texts, labels = corpus.documents(500)
    negatives = [" ".join(corpus.random.sample(corpus.common, 6)) for _ in range(60)]
    essays = list(zip(*(corpus.document(300, 270) for _ in range(80)), strict=True))
    makers = {
        "blended": lambda: mlnb.train(texts[:300], labels[:300], language="en", **named),
        "exclusive": lambda: mlnb.train(texts + negatives, [own[:1] for own in labels] + [[]] * 60, **named),
        "best": lambda: mlnb.train(texts, labels, preset="best", **named),
        "corrected": lambda: (
            mlnb.train(texts + list(essays[0][:5]), labels + list(essays[1][:5]), **named)
            .update(inputs["queries"][3:6], [["s1", "own"], [], ["s2"]], replace=True)
            .update(forget=["17"], merge_labels={"s7": "s8"})
        ),
        "vocabulary": lambda: with_vocabulary(corpus, texts, labels),
        "derived": lambda: mlnb.train(texts, labels, **named),
        "names": lambda: mlnb.train(**named),
        "biased": lambda: mlnb.train(texts, labels, dev=(list(essays[0]), list(essays[1])), **named),
    }
    # Mistyped words and compounds.
    queries = inputs["queries"] + [text[:3] + text[4:].replace(" ", "", 1) for text in inputs["queries"][:12]]
    return {kind: (makers[kind](), inputs | {"queries": queries}) for kind in ADDITIONS[addition]}


def paths_of(version, kind):
    """Of a sample's model, and of its inputs and answers."""
    stem = FOLDER / f"broad-{version}" / kind
    return stem.with_suffix(".pickle.xz" if kind == "pickle" else ".mlnb.xz"), stem.with_suffix(".json.xz")


def open_sample(version, kind, scratch):
    content = lzma.decompress(paths_of(version, kind)[0].read_bytes())
    if kind == "pickle":
        return pickle.loads(content)
    (scratch / f"{kind}.mlnb").write_bytes(content)
    return mlnb.load(scratch / f"{kind}.mlnb")


def record(kind, model, inputs, scratch, addition=None):
    version = addition or model.describe()["format_version"]
    model_path, answers_path = paths_of(version, kind)
    model_path.parent.mkdir(exist_ok=True)
    model.save(saved := scratch / "saved.mlnb")
    with lzma.open(model_path, "xb") as file:
        file.write(pickle.dumps(model) if kind == "pickle" else saved.read_bytes())
    counted = {"counts": counts_of(model)} if kind == "derived" else {}
    model = open_sample(version, kind, scratch)
    expected = counted | {
        "inputs": inputs,
        "labels": model.labels,
        "description": model.describe(),
        "answers": answers(model, inputs),
        "explanations": explained(model, inputs),
    }
    if kind != "slim" and addition is None:
        expected["updated"] = brief_answers(updated(model, inputs), inputs)
        expected["merged"] = brief_answers(merged(model, inputs), inputs)
    with lzma.open(answers_path, "xb") as file:
        file.write(json.dumps(expected).encode())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for kind, sample in (make_added_samples(*sys.argv[1:]) if sys.argv[1:] else make_samples()).items():
            record(kind, *sample, Path(folder), *sys.argv[1:])
