"""The same random edits through Python, the command and the server, against a plain list of what is left."""

import contextlib
import itertools
import json
import logging
import pickle
import random
import shutil
from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pytest
from corpora import rebuilt
from model.same_counts import counts_of
from server.serving import running_here

import mlnb
from mlnb.cli.app import run
from mlnb.reporting import captured
from mlnb.update.edit import Changes

WORDS = [f"{first}{second}" for first in ("oak", "elm", "fir", "größe", "yew") for second in range(12)]
LABELS = ["a", "b", "B", "7", "ö", "two words", "tree", "bush"]
DOCUMENTS, STEPS = 80, 25


def summary_of(*counts_and_labels):
    return Changes(*counts_and_labels, upserted=None, forgotten_rows=None, relabelled={}).summary()


class Row(NamedTuple):
    id: str | None
    text: str
    labels: frozenset
    # Its place in the input that brought it, if it has no id.
    number: str | None = None
    is_exact: bool = False


class Edit(NamedTuple):
    rows: tuple = ()
    replace: bool = False
    forget: tuple = ()
    named: tuple = ()
    dropped: tuple = ()
    merged: tuple = ()

    @property
    def names(self):
        return {label: f"Name of {label}" for label in self.named}

    @property
    def records(self):
        return [{"id": row.id, "text": row.text, "labels": sorted(row.labels)} for row in self.rows]

    @property
    def table(self):
        schema = pa.schema({"id": pa.string(), "text": pa.string(), "labels": pa.list_(pa.string())})
        return pa.Table.from_pylist(self.records, schema) if self.rows else None


class RefusalError(Exception):
    """Its argument is a part of the message that is expected."""


class Reference(NamedTuple):
    """What should stand."""

    rows: list
    named: frozenset = frozenset()

    @property
    def labels(self):
        return self.named.union(*(row.labels for row in self.rows))

    def edited(self, edit):
        """The reference after the edit, and the summary of the changes."""
        forgotten = [row for name in edit.forget for row in self.known_as(name)]
        if edit.forget and not (forgotten or edit.rows):
            raise RefusalError("no document has the id")
        rows = [row for row in self.rows if row not in forgotten]
        rows = relabelled(rows, dict.fromkeys(edit.dropped))
        gone, added, replaced = sum(row in forgotten for row in self.rows), 0, 0
        for new in numbered(edit.rows) if edit.replace else joined(edit.rows):
            if not new.text:
                raise RefusalError("has no text" if new.id else "neither a text nor an id")
            twins = [row for row in rows if edit.replace and are_duplicates(row, new)]
            rows = [*(row for row in rows if row not in twins), heir(new, twins) if edit.replace else new]
            added, replaced = added + (not twins), replaced + len(twins)
        merged = dict(edit.merged)
        if not merged.keys() <= self.labels:
            raise RefusalError("the model does not have it")
        named = {merged.get(label, label) for label in self.named.union(edit.named) - set(edit.dropped)}
        after = Reference(relabelled(rows, merged), frozenset(named))
        new, lost = after.labels - self.labels, self.labels - after.labels - merged.keys()
        return after, summary_of(added, replaced, gone, sorted(new), sorted(merged), sorted(lost))

    def known_as(self, name):
        rows = [row for row in self.rows if name == (row.id or row.number)]
        if name.isdigit() and len({row.text for row in rows}) > 1:
            raise RefusalError("that is no id, but the row number of")
        return rows

    def pinned(self, own_id, text):
        """The labels that a record gets at score 1, if a correction answers for it."""
        by_id = {row.id: row.labels for row in self.rows if row.is_exact and row.text == text}
        agreed = next(iter(by_id.values())) if not own_id and len({*by_id.values()}) == 1 else None
        return by_id.get(own_id, by_id.get(None, agreed))

    def trained(self, id_column="id", **settings):
        edit = Edit(self.rows, named=self.named)
        reading = {"id_column": id_column, "label_spelling": "keep"}
        return mlnb.train(edit.table, label_names=edit.names, threads=1, **reading, **settings)


def numbered(rows):
    return [row if row.id else row._replace(number=str(number)) for number, row in enumerate(rows, 1)]


def joined(rows):
    """The rows, numbered, with those that have one id and text as one."""
    records = {}
    for row in numbered(rows):
        first = records.setdefault(key := (row.id, row.number, row.text), row)
        records[key] = first._replace(labels=first.labels | row.labels)
    return list(records.values())


def are_duplicates(old, new):
    return old.id == new.id if old.id else old.text == new.text


def heir(new, replaced):
    """A correction without an id takes over the first row number of those that it replaces."""
    number = next(filter(None, (row.number for row in replaced)), None)
    return new._replace(number=None if new.id else number, is_exact=True)


def relabelled(rows, targets):
    def changed(row):
        labels = frozenset(targets.get(label, label) for label in row.labels) - {None}
        # A text whose corrected labels are all dropped is not thereby corrected to none.
        return row._replace(labels=labels, is_exact=row.is_exact and bool(labels) == bool(row.labels))

    return list(map(changed, rows))


class Editor:
    """Draws rows and edits that are likely to meet those that stand."""

    def __init__(self, seed):
        self.draw, self.serials = random.Random(seed), itertools.count()

    def row(self, earlier, may_lack_labels=False):
        draw = self.draw
        words = draw.choices(WORDS, k=draw.randint(1, 7)) + [f"only{next(self.serials)}"] * draw.randint(0, 1)
        # The latest rows are the likeliest to be pending.
        other = draw.choice(earlier[-draw.choice([4, len(earlier)]) :]) if earlier else None
        text = other.text if other and draw.random() < 0.35 else " ".join(words)
        # The same words, but other content.
        text += " ?" * (draw.random() < 0.1)
        own_id = draw.choice([None, None, f"d{next(self.serials)}", other and other.id])
        labels = draw.sample([*LABELS, f"rare{draw.randrange(12)}"], draw.randint(1, 3))
        return Row(own_id, text, frozenset(() if may_lack_labels and draw.random() < 0.2 else labels))

    def rows(self, count, earlier=(), may_lack_labels=False):
        rows = []
        for _ in range(count):
            rows.append(self.row([*earlier, *rows], may_lack_labels))
        return rows

    def correction(self, reference):
        rows = self.rows(self.draw.randint(1, 3), reference.rows, may_lack_labels=True)
        # A table may have a row for each of a record's labels, but a request has not.
        lone = Counter((row.id, row.text) for row in rows if row.id and len(row.labels) == 1)
        edit = Edit([row for row in rows if lone[row.id, row.text] < 2] or rows[:1], replace=True)
        return edit._replace(forget=self.forgetting(reference).forget) if self.draw.random() < 0.2 else edit

    def naming(self, reference):
        row, label = self.row(reference.rows), f"Q{next(self.serials)}"
        return Edit([row._replace(labels=row.labels | {label})], self.draw.random() < 0.8, named=[label])

    def addition(self, reference):
        return Edit(self.rows(self.draw.randint(1, 3), reference.rows))

    def forgetting(self, reference):
        rows = reference.rows[-self.draw.choice([6, len(reference.rows)]) :]
        names = [row.id or row.number or "nobody" for row in self.draw.sample(rows, self.draw.randint(1, 2))]
        return Edit(forget=sorted(set(names)))

    def merging(self, reference):
        old, new = self.draw.sample(sorted({*reference.labels, "renamed"}), 2)
        return Edit(merged=[(old, new)])

    def dropping(self, reference):
        return Edit(dropped=[self.draw.choice(sorted(reference.labels))])

    def mistake(self, reference):
        own_id = self.draw.choice([None, next(row.id for row in reference.rows if row.id)])
        return Edit([self.row(reference.rows), Row(own_id, "", frozenset("a"))], replace=True)

    def edit(self, reference):
        kinds = {
            self.correction: 12,
            self.naming: 2,
            self.addition: 3,
            self.forgetting: 4,
            self.merging: 1,
            self.dropping: 1,
            self.mistake: 1,
        }
        return self.draw.choices(list(kinds), list(kinds.values()))[0](reference)


def answers_of(model, texts):
    return [dict(zip(each.labels, each.scores, strict=True)) for each in model.predict(texts, threads=1)]


class Python:
    """Each way returns an edit's messages, and `reopen` saves and loads."""

    def __init__(self, path):
        self.path, self.model = path, mlnb.load(path)

    def apply(self, edit):
        try:
            with captured(logging.INFO) as messages:
                self.model = self.model.update(
                    edit.table,
                    replace=edit.replace,
                    forget=edit.forget,
                    label_names=edit.names,
                    drop_labels=edit.dropped,
                    merge_labels=edit.merged,
                    threads=1,
                )
        except mlnb.MlnbError as error:
            return str(error)
        return "\n".join(text for _, text in messages)

    def reopen(self):
        self.model.save(self.path)
        self.model = pickle.loads(pickle.dumps(mlnb.load(self.path)))

    def rebuild(self):
        self.model = rebuilt(self.model)

    def answers(self, texts):
        return answers_of(self.model, texts)


class Command(Python):
    def __init__(self, path, capfd):
        super().__init__(path)
        self.capfd = capfd

    def apply(self, edit):
        arguments = [*["--replace"] * edit.replace, *(f"--forget={name}" for name in edit.forget)]
        arguments += [f"--drop-label={label}" for label in edit.dropped]
        arguments += [word for pair in edit.merged for word in ("--merge-label", *pair)]
        rows, names = self.path.with_suffix(".jsonl"), self.path.with_suffix(".tsv")
        rows.write_text("".join(f"{json.dumps(record)}\n" for record in edit.records))
        names.write_text("".join(f"{label}\t{name}\n" for label, name in edit.names.items()))
        arguments += [str(rows)] * bool(edit.rows) + [f"--label-names={names}"] * bool(edit.named)
        self.capfd.readouterr()
        run(["update", str(self.path), "--threads=1", *arguments])
        self.reopen()
        return self.capfd.readouterr().err

    def reopen(self):
        self.model = mlnb.load(self.path)

    def rebuild(self):
        rebuilt(self.model).save(self.path)
        self.reopen()


class Server(contextlib.ExitStack):
    def __init__(self, path, capfd):
        super().__init__()
        self.path, self.capfd = path, capfd
        self.restart()

    def restart(self):
        self.close()
        self.client = self.enter_context(running_here(self.path, learns=True))

    @property
    def model(self):
        return mlnb.Model(self.client.registry.find(None).state)

    def apply(self, edit):
        if not (edit.replace or edit.forget):
            # What /learn cannot do, the command does to the file in service and its history.
            with self.following_the_file():
                return Command(self.path, self.capfd).apply(edit)
        body = {"documents": edit.records, "forget": edit.forget, "label_names": edit.names}
        reply = self.client.post("/learn", json=body).json()
        if "detail" in reply:
            return reply["detail"]
        counts = (reply[change] for change in ("added", "replaced", "forgotten"))
        summary = summary_of(*counts, reply["new_labels"], [], reply["dropped_labels"])
        return "\n".join([*reply.get("warnings", ()), summary])

    @contextlib.contextmanager
    def following_the_file(self):
        yield
        # The server waits for two polls to agree.
        self.client.registry.poll()
        self.client.registry.poll()

    def reopen(self):
        self.client.registry.find_live(None).checkpoint()

    def rebuild(self):
        with self.following_the_file():
            Command(self.path, self.capfd).rebuild()

    def answers(self, texts):
        predictions = self.client.post("/predict", json={"texts": texts}).json()["predictions"]
        unrounded = answers_of(self.model, texts)
        for sent, answer in zip(predictions, unrounded, strict=True):
            assert sent["labels"] == list(answer)
            assert sent["scores"] == pytest.approx(list(answer.values()), abs=1e-6)
        return unrounded


class Trial:
    """The three ways side by side. Unless `in_step`, each rebuilds at times of its own."""

    def __init__(self, reference, ways, in_step):
        self.reference, self.ways, self.in_step = reference, ways, in_step
        # For each way, the number of documents pending after each edit.
        self.histories, self.seen = {way: [] for way in ways}, Counter()

    def apply(self, edit):
        try:
            self.reference, expected = self.reference.edited(edit)
        except RefusalError as refusal:
            expected = str(refusal)
            self.seen["refusals"] += 1
        for way in self.ways:
            assert expected in way.apply(edit), (way, edit)
            self.seen["patches" if self.pending(way) else "rebuilds"] += 1
        self.check()

    def pending(self, way):
        return way.model.state.store.pending

    def rebuild(self, ways):
        for way in ways:
            way.rebuild()

    def check(self):
        rows, answers = self.reference.rows, {}
        texts = [*(row.text for row in rows), *WORDS[::6], " ".join(WORDS)]
        for way in self.ways:
            assert way.model.labels == tuple(sorted(self.reference.labels))
            assert way.model.state.sizes.documents == len(rows)
            answers[way] = dict(zip(texts, way.answers(texts), strict=True))
            assert set().union(*answers[way].values()) <= self.reference.labels
            for text in texts:
                if (labels := self.reference.pinned(None, text)) is not None:
                    assert answers[way][text] == dict.fromkeys(labels, 1), (way, text)
            for row, answer in zip(rows, answers_of(way.model, Edit(rows).table), strict=True):
                if (labels := self.reference.pinned(row.id, row.text)) is not None:
                    assert answer == dict.fromkeys(labels, 1), (way, row)
        rebuilds = {way: [*self.histories[way], self.pending(way)] for way in self.ways}
        for first, second in itertools.combinations(self.ways, 2):
            if rebuilds[first] == rebuilds[second]:
                assert answers[first] == answers[second], (first, second)
                self.seen["comparisons"] += 1

    def step(self, editor):
        self.apply(editor.edit(self.reference))
        draw, server = editor.draw, self.ways[-1]
        if draw.random() < 0.1:
            server.restart()
        if self.in_step:
            if not all(map(self.pending, self.ways)) or draw.random() < 0.05:
                self.rebuild(filter(self.pending, self.ways))
        else:
            self.rebuild(way for way in self.ways if draw.random() < 0.05)
        for way in self.ways:
            if draw.random() < 0.2:
                way.reopen()
        self.check()
        for way in self.ways:
            self.histories[way].append(self.pending(way))


def run_trial(seed, folder, capfd):
    editor = Editor(seed)
    given = Reference(editor.rows(DOCUMENTS))
    reference = Reference(joined(given.rows))
    settings = {"calibrate": seed % 3 == 2, "weighting": "bm25" if seed % 5 == 3 else "log"}
    paths = [folder / f"{name}.mlnb" for name in ("python", "command", "server")]
    given.trained(unlabelled="skip" if seed % 4 < 2 else "auto", **settings).save(paths[0])
    for path in paths[1:]:
        shutil.copy(paths[0], path)
    with Server(paths[2], capfd) as server:
        trial = Trial(reference, [Python(paths[0]), Command(paths[1], capfd), server], in_step=seed % 2 == 0)
        for _ in range(STEPS):
            trial.step(editor)
        # A document that was corrected to no label still counts, as a negative does in training.
        at_once = counts_of(
            trial.reference.trained("none", unlabelled="negative", **settings | {"calibrate": False})
        )
        for way in trial.ways:
            way.reopen()
            assert counts_of(way.model) == counts_of(rebuilt(mlnb.load(way.path))) == at_once
    return trial


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_every_way_ends_with_the_counts_of_training_on_what_is_left(seed, tmp_path, capfd, caplog):
    caplog.set_level(logging.INFO, "mlnb")
    trial = run_trial(seed, tmp_path, capfd)
    assert min(trial.seen["patches"], trial.seen["rebuilds"]) > 5
    if trial.in_step:
        assert trial.seen["comparisons"] >= 3 * STEPS
