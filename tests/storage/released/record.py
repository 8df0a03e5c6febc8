"""Records a release's samples: small models of every kind that it can store, and what they answer.

    python tests/storage/released/record.py [KIND]...

Run it with the release's own code. It writes to a folder named for the version, and replaces no file.
The samples of version 0.1.0 are `broad-1/` and `1-*`.
"""

import contextlib
import itertools
import json
import lzma
import pickle
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import scipy.sparse

import mlnb

FOLDER = Path(__file__).parent
FEATURE_COUNT = 2000
LABEL_COUNT = 60
# A word that only a forgotten document has.
SECRET = "zyzzyva"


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


def estimates(classifier, inputs):
    queries = inputs["queries"]
    return {
        "classes": classifier.classes_.tolist(),
        "labels": classifier.predict(queries),
        "probabilities": classifier.predict_proba(queries[:4]).tolist(),
    }


def unpack(folder, kind, scratch):
    """Write a sample's model or pickle to `scratch`, with any journal beside it, and return its path."""
    stem = FOLDER / folder / kind
    ending = ".pickle" if stem.with_suffix(".pickle.xz").exists() else ".mlnb"
    path = scratch / f"{kind}{ending}"
    path.write_bytes(lzma.decompress(stem.with_suffix(f"{ending}.xz").read_bytes()))
    if (journal := stem.with_suffix(".journal.xz")).exists():
        Path(f"{path}.journal").write_bytes(lzma.decompress(journal.read_bytes()))
    return path


def open_sample(folder, kind, scratch):
    """A sample's model or scikit-learn classifier."""
    path = unpack(folder, kind, scratch)
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else mlnb.load(path)


@contextlib.contextmanager
def learning_server(path):
    """Yields a function that posts a body to `/learn`. At the end the server is killed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlnb", "serve", path, "--learn", "--host", "127.0.0.1"]
    with (
        subprocess.Popen([*command, "--port", str(port)]) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):
        try:
            while server.poll() is None:
                with contextlib.suppress(httpx.ConnectError):
                    if client.post("/predict", json={"text": "ready"}).status_code != 503:
                        break
                time.sleep(0.2)
            yield lambda body: client.post("/learn", json=body).raise_for_status()
        finally:
            server.kill()


def teach(path, bodies, folds=False):
    """Have a server learn these requests, and kill it before it folds them into the file, or after."""
    before = path.read_bytes()
    with learning_server(path) as learn:
        for body in bodies:
            learn(body)
        while folds and SECRET in Path(f"{path}.journal").read_text(encoding="utf-8"):
            time.sleep(0.2)
    if not folds and path.read_bytes() != before:
        sys.exit("the server folded its journal before it was killed: try again on an idle machine")


class Samples:
    """Each `make_` method returns a model, the bytes of a pickle, or the path of a model with a journal.

    It notes in `inputs` the corrections that must hold, and what was forgotten.
    """

    def __init__(self, scratch):
        self.scratch, self.corpus = scratch, Corpus()
        corpus = self.corpus
        self.texts, self.labels = corpus.documents(299, LABEL_COUNT)
        self.dev, self.later = corpus.documents(99, LABEL_COUNT), corpus.documents(60, LABEL_COUNT + 5)
        self.tree = {"hierarchy": corpus.hierarchy()}
        self.named = self.tree | {"label_names": corpus.names(range(LABEL_COUNT + 10))}
        additions, added_labels = corpus.documents(40, LABEL_COUNT + 10)
        lengths = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30] * 2 + [60, 400]
        queries = [corpus.document(length, LABEL_COUNT + 10)[0] for length in lengths]
        mistyped = [text[:3] + text[4:].replace(" ", "", 1) for text in queries[:8]]
        self.inputs = {
            "queries": [*queries, *mistyped, "ÉCORCE, strasse; 猫魚!", "unseen", ""],
            "options": {
                "sets": {},
                "top_k": {"top_k": 8},
                "threshold": {"threshold": 0.15},
                "only": {"only": ["field1", "group0", "s2"], "top_k": 3},
                "exclude": {"exclude": ["field0", "group1", "s2"]},
                "set sizes": {"min_labels": 2, "max_labels": 3},
            },
            "explained": [2, 4, 6, 8, 10, 19, 21, 24, 30],
            "additions": additions,
            "added_labels": [[*own, "new"] if row < 4 else own for row, own in enumerate(added_labels)],
            "update_options": {"drop_labels": ["s3"], "label_names": {"new": corpus.common[0]}},
            "corrected": {},
            "forgotten": [],
        }

    def train(self, **options):
        return mlnb.train(self.texts, self.labels, **(self.named | options))

    def first_release(self, kind):
        return open_sample("broad-1", kind, self.scratch)

    def expect(self, text, labels):
        """Note a correction, and ask for its text and a similar one."""
        self.inputs["corrected"][text] = labels
        self.inputs["queries"] += [text, f"{text} {self.corpus.common[1]}"]

    def correction(self, text, labels, **fields):
        if fields.get("exact", True):
            self.expect(text, labels)
        return {"text": text, "labels": labels, **fields}

    def with_ids(self):
        """A model whose first documents have row numbers, and whose last two have ids."""
        texts = [f"{self.later[0][0]} {SECRET}", self.later[0][1]]
        return self.train().update(pa.table({"id": ["t1", "t2"], "text": texts, "labels": [["s0"], ["s1"]]}))

    def with_corrections(self, model):
        texts, labels = [self.texts[3], *self.later[0][2:4]], [["s1", "own"], [], ["s2"]]
        for text, own in zip(texts, labels, strict=True):
            self.expect(text, own)
        return model.update(texts, labels, replace=True)

    def corrections(self, stored_text):
        """Requests of every kind that erases no text."""
        new = self.later[0][5:]
        return [
            {"documents": [self.correction(stored_text, ["s1", "s2"])]},
            {"documents": [self.correction(new[0], ["s4"], id="c1"), self.correction(new[1], ["s0", "s1"])]},
            {"documents": [self.correction(new[2], ["s1", "own"], id="c2")], "label_names": {"own": "Owl"}},
            {"documents": [self.correction(new[3], ["s2"], exact=False)]},
            {"documents": [self.correction(new[4], ["s0"], id="c3", exact=False)]},
            {"documents": [self.correction(new[5], [])]},
            {"documents": [self.correction(new[0], ["s0", "s4"], id="c1")]},
        ]

    def forgets(self, *ids):
        """Requests that erase text: by replacing it, and by forgetting a taught document and these ids."""
        self.inputs["forgotten"] += ["c4", *ids]
        new = self.later[0][20:]
        return [
            {"documents": [self.correction(new[2], ["s0", "s2"], id="t2")]},
            {"documents": [{"id": "c4", "text": f"{new[0]} {SECRET}", "labels": ["s1"]}]},
            {"forget": ["c4", *ids], "documents": [self.correction(new[1], ["s2", "s4"], id="c5")]},
        ]

    def saved(self, model):
        model.save(path := self.scratch / "served.mlnb")
        return path

    def make_accurate(self):
        self.inputs["options"]["many"] = {"top_k": 30}
        return self.train(dev=self.dev)

    def make_best(self):
        return self.train(preset="best")

    def make_fast(self):
        return self.train(preset="fast", dev=self.dev)

    def make_paper(self):
        return mlnb.train(self.texts, self.labels, preset="paper", **self.tree)

    def make_slim(self):
        return self.with_corrections(self.train()).slim()

    def make_fast_slim(self):
        return self.train(preset="fast", stem="english").slim()

    def make_stemmed(self):
        return self.train(stem="english", language="en", metric="macro_f1", parent_smoothing=2)

    def make_features(self):
        self.inputs |= {key: self.corpus.numbered(self.inputs[key]) for key in ("queries", "additions")}
        return mlnb.train(as_input(self.corpus.numbered(self.texts)), self.labels, **self.tree)

    def make_encoder(self):
        return self.train(encoder="sentence-transformers/all-MiniLM-L6-v2")

    def make_names(self):
        return mlnb.train(**self.named)

    def make_exclusive(self):
        """One label a document, or none."""
        negatives = [" ".join(self.corpus.random.sample(self.corpus.common, 6)) for _ in range(60)]
        labels = [own[:1] for own in self.labels] + [[]] * 60
        return mlnb.train(self.texts + negatives, labels, unlabelled="negative", **self.named)

    def make_biased(self):
        """Development documents unlike the others give each label a bias."""
        texts, labels = zip(*(self.corpus.document(300, LABEL_COUNT) for _ in range(80)), strict=True)
        return self.train(dev=(list(texts), list(labels)))

    def make_large(self):
        """So many documents that some counted word pairs are not indexed. Repeats keep the file small."""
        return mlnb.train(
            self.texts + self.texts[:9] * 3301, self.labels + self.labels[:9] * 3301, **self.named
        )

    def make_sampled(self):
        """Too little memory to store every document."""
        return self.train(max_memory="1M")

    def make_grown(self):
        """It began with too few documents for a ranker, so it keeps whole texts."""
        essay = self.corpus.document(80, LABEL_COUNT)
        model = mlnb.train(self.texts[:20], self.labels[:20], **self.named)
        return model.update([*self.texts[20:60], essay[0]], [*self.labels[20:60], essay[1]])

    def make_merged(self):
        return mlnb.merge([self.train(), mlnb.train(*self.later)], dev=self.dev)

    def make_threshold(self):
        """It also remembers the name of its text column."""
        table = pa.table({"summary": self.texts, "labels": self.labels})
        return mlnb.train(table, text_column="summary", threshold=0.3, **self.named)

    def make_precision(self):
        return self.train(preset="fast", dev=self.dev, precision=0.6)

    def make_vocabulary(self):
        """Two languages, notations, a retired concept, a dropped label and a precision."""
        rows = [f"s{label},{label}.5,{self.corpus.name(label)},nimi {label}" for label in range(80)]
        path = self.scratch / "subjects.csv"
        path.write_text("\n".join(["uri,notation,label_en,label_fi", *rows, "s80,,,"]), encoding="utf-8")
        self.inputs["options"]["language"] = {"language": "fi"}
        model = mlnb.train(self.texts, self.labels, vocabulary=path, precision=0.7, **self.tree)
        return model.update(drop_labels=["s79"])

    def make_corrected(self):
        self.inputs["forgotten"] += ["17", "t1"]
        return self.with_corrections(self.with_ids()).update(forget=["17", "t1"], merge_labels={"s7": "s8"})

    def make_journal(self):
        teach(path := self.saved(self.with_ids()), self.corrections(self.texts[3]))
        return path

    def make_journal_forgets(self):
        teach(path := self.saved(self.with_ids()), self.corrections(self.texts[3]) + self.forgets("17", "t1"))
        return path

    def make_journal_folded(self):
        path, corrections = self.saved(self.with_ids()), self.corrections(self.texts[3])
        teach(path, corrections[:3] + self.forgets("17", "t1"), folds=True)
        teach(path, corrections[3:])
        return path

    def make_pickle(self):
        return pickle.dumps(self.train())

    def make_pickle_corrected(self):
        """Large enough that the corrections are still pending when it is pickled."""
        model = mlnb.train(self.texts * 2, self.labels * 2, **self.named)
        return pickle.dumps(self.with_corrections(model))

    def make_classifier(self):
        from mlnb.sklearn import MLNBClassifier

        classifier = MLNBClassifier(settings={"stem": "english"}, threshold=0.3, **self.named)
        return pickle.dumps(classifier.fit(self.texts, self.labels))

    def make_old_updated(self):
        self.texts = Corpus().documents(700)[0]
        self.inputs["forgotten"] += ["170"]
        self.expect(self.texts[3], ["s1", "own"])
        model = self.first_release("accurate").update(*self.later, forget=["170"])
        return model.update([self.texts[3]], [["s1", "own"]], replace=True)

    def make_old_fast_updated(self):
        return self.first_release("fast").update(*self.later)

    def make_old_merged(self):
        return mlnb.merge([self.first_release("merged"), mlnb.train(*self.later)])

    def make_old_saved(self):
        return self.first_release("merged")

    def make_old_slim(self):
        return self.first_release("merged").slim()

    def make_old_journal(self):
        path = unpack("broad-1", "accurate", self.scratch)
        teach(path, self.corrections(Corpus().documents(700)[0][3]) + self.forgets("17"))
        return path


KINDS = [name.removeprefix("make_").replace("_", "-") for name in vars(Samples) if name.startswith("make_")]


def record(kind, scratch):
    samples, stem = Samples(scratch), FOLDER / mlnb.__version__ / kind
    made, inputs = getattr(samples, f"make_{kind.replace('-', '_')}")(), samples.inputs
    if isinstance(made, bytes):
        files = {".pickle.xz": made}
    elif isinstance(made, Path):
        files = {".mlnb.xz": made.read_bytes(), ".journal.xz": Path(f"{made}.journal").read_bytes()}
    else:
        files = {".mlnb.xz": samples.saved(made).read_bytes()}
    stem.parent.mkdir(exist_ok=True)
    for ending, content in files.items():
        with lzma.open(stem.with_suffix(ending), "xb") as file:
            file.write(content)
    opened = open_sample(mlnb.__version__, kind, scratch)
    model = getattr(opened, "model_", opened)
    expected = {
        "inputs": inputs,
        "labels": model.labels,
        "answers": answers(model, inputs),
        "explanations": explained(model, inputs),
        "description": model.describe(),
    }
    if opened is not model:
        expected["estimates"] = estimates(opened, inputs)
    with lzma.open(stem.with_suffix(".json.xz"), "xb") as file:
        file.write(json.dumps(expected).encode())


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            record(kind, Path(folder))
