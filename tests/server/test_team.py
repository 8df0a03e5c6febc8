"""Three users change a model, through kills, retrainings and renames. A plain model says what stands."""

import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from fastapi import HTTPException
from model.same_counts import counts_of

import mlnb
from mlnb.cli.app import run
from mlnb.corrections import Correction
from mlnb.model.history import revert_changes
from mlnb.server.live_model import LiveModel
from mlnb.server.metrics import Metrics
from mlnb.server.teaching import Teaching
from mlnb.storage.history import Selection
from mlnb.update.store import ids_of, labels_of, live_rows

USERS, LABELS = ["ada", "bo", "cy"], ["bird", "fish", "moss", "tree"]
IDS = [f"rec{number}x" for number in range(8)]
# They keep every label in the model.
UNTOUCHED = {f"keep{label}": (f"all about {label}", (label,)) for label in LABELS}
SETTINGS = {"calibrate": False, "threads": 1}


@dataclass(eq=False)
class Version:
    # A text and its labels.
    record: tuple
    is_taught: bool
    # What the training data had when it was first corrected.
    corrects: "Version | None" = None
    # Whether the model's training data lacks this one, which an earlier one had.
    is_lacking: bool = False


@dataclass
class Change:
    user: str
    id: str
    before: Version | None
    after: Version | None
    can_be_reverted: bool = True


@dataclass
class Plain:
    """What should stand, with none of the product's keys, marks or files."""

    training: dict
    model: dict = field(default_factory=dict)
    standing: dict = field(default_factory=dict)
    changes: list = field(default_factory=list)
    # Pairs of an id and a text.
    erased: set = field(default_factory=set)

    def correct(self, user, key, record):
        before, stored = self.standing.get(key), self.model.get(key)
        if before is None or before.record != stored:
            before = stored and Version(stored, False)
        after = Version(record, True, before and (before.corrects if before.is_taught else before))
        self.changes.append(Change(user, key, before, after))
        self.standing[key], self.model[key] = after, record

    def forget(self, user, key):
        own = [each for each in self.changes if each.id == key]
        records = [version.record for each in own for version in (each.before, each.after) if version]
        records += [self.model.pop(key)] if key in self.model else []
        for each in own:
            each.before, each.after, each.can_be_reverted = None, None, False
        self.standing.pop(key, None)
        self.erased |= {(key, text) for text, _ in records}
        self.changes += [Change(user, key, None, None, False)] if records else []
        return bool(records)

    def revert(self, user, number):
        change = self.changes[number - 1]
        key, ended = change.id, change.after
        if not change.can_be_reverted or self.standing.get(key) is not ended:
            return False
        if self.model.get(key) != (ended and ended.record):
            if not (ended and ended.is_taught):
                return False
            self.changes.append(Change(user, key, ended, None, False))
            del self.standing[key]
            return True
        restored = None if change.before is None or change.before.is_lacking else change.before
        self.changes.append(Change(user, key, ended, restored))
        self.standing.pop(key, None), self.model.pop(key, None)
        if restored:
            self.standing[key], self.model[key] = restored, restored.record
        return True

    def retrain(self):
        self.model = {key: own for key, own in self.training.items() if (key, own[0]) not in self.erased}
        for version in (each.before for each in self.changes if each.before):
            version.is_lacking = False
        for key, version in self.standing.items():
            if not version.is_taught:
                continue
            original, found = version.corrects, self.model.get(key)
            if found in (None, version.record, original and original.record):
                self.model[key] = version.record
                if found is None and original:
                    original.is_lacking = True


class Team:
    def __init__(self, seed, folder):
        self.draw, self.folder, self.texts = random.Random(seed), folder, 0
        self.path, self.undos, self.renames = folder / "tags.mlnb", [], 0
        self.plain = Plain({key: self.record() for key in IDS[:5]})
        self.plain.retrain()
        self.trained().save(self.path)
        self.start()

    def record(self, text=None):
        self.texts += 1
        words = self.draw.sample(["oak", "pike", "robin", "elm", "fin"], 2)
        labels = tuple(sorted(self.draw.sample(LABELS, self.draw.randint(1, 2))))
        return text or f"{' '.join(words)} mark{self.texts}x", labels

    def trained(self, records=None):
        records = UNTOUCHED | (self.plain.training if records is None else records)
        rows = [{"id": key, "text": text, "labels": list(labels)} for key, (text, labels) in records.items()]
        return mlnb.train(rows, **SETTINGS)

    def start(self):
        self.live = LiveModel("tags", str(self.path), {}, Metrics(), learns=True)

    def teach(self, **request):
        return self.live.teach(Teaching(**request))[0]

    def command(self, *arguments):
        return run([arguments[0], str(self.path), *map(str, arguments[1:]), "--quiet"])

    def new_version(self):
        key = self.draw.choice(IDS)
        keeps_text = key in self.plain.model and self.draw.random() < 0.7
        return key, self.record(self.plain.model[key][0] if keeps_text else None)

    def do_correct(self, user):
        key, (text, labels) = self.new_version()
        if self.plain.model.get(key) != (text, labels):
            self.undos += self.teach(documents=[Correction(text, labels, key)], user=user).numbers
            self.plain.correct(user, key, (text, labels))

    def do_correct_by_command(self, user):
        key, (text, labels) = self.new_version()
        if self.plain.model.get(key) != (text, labels):
            (fix := self.folder.parent / "fix.csv").write_text(
                f"id,text,labels\n{key},{text},{'|'.join(labels)}\n"
            )
            assert self.command("update", fix, "--replace", "--user", user, "--label-separator", "|") == 0
            self.plain.correct(user, key, (text, labels))

    def do_undo(self, user):
        if not self.plain.changes:
            return
        number = self.undos.pop() if self.undos else self.draw.randint(1, len(self.plain.changes))
        if self.plain.revert(user, number):
            self.teach(revert=[number], user=user)
        else:
            with pytest.raises(HTTPException, match="409"):
                self.teach(revert=[number], user=user)

    def do_revert(self, user):
        since, whose = self.draw.randint(0, len(self.plain.changes)), self.draw.choice(USERS)
        numbers = [at for at, each in enumerate(self.plain.changes, 1) if at > since and each.user == whose]
        outcomes = revert_changes(self.path, Selection(user=whose, after=since), user, False, 1)
        expected = [(number, self.plain.revert(user, number)) for number in reversed(numbers)]
        assert [(each.change.number, bool(each.reverter)) for each in outcomes] == expected

    def do_forget(self, user):
        key = self.draw.choice(IDS)
        if self.draw.random() < 0.5:
            assert bool(self.teach(forget=[key], user=user).numbers) == self.plain.forget(user, key)
        else:
            # It also finishes an erasure that the file still awaits.
            in_file = key.encode() in self.path.read_bytes()
            succeeds = self.command("update", "--forget", key, "--user", user) == 0
            if self.plain.forget(user, key) or in_file:
                assert succeeds
            elif all(each.id != key for each in self.plain.changes):
                assert not succeeds
            assert key.encode() not in self.path.read_bytes()

    def do_checkpoint(self, _):
        self.live.checkpoint_if_due()
        self.live.checkpoint()

    def do_kill(self, _):
        """The files are copied as they are at this moment, which is what a kill leaves of them."""
        self.renames += 1
        left = Path(shutil.copytree(self.folder, self.folder.with_name(f"left{self.renames}")))
        self.live.close()
        shutil.rmtree(self.folder)
        self.folder, self.path = left, left / self.path.name
        self.start()

    def do_rename(self, _):
        self.live.close()
        self.renames += 1
        moved = self.path.with_name(f"moved{self.renames}.mlnb")
        self.path.rename(moved)
        # A clean stop leaves the model whole without its history.
        self.assert_has_the_records(mlnb.load(moved))
        os.rename(f"{self.path}.history", f"{moved}.history")
        self.path = moved
        self.start()

    def do_retrain(self, _):
        training = self.plain.training
        for key in self.draw.sample(IDS, 2):
            kept_text = training[key][0] if key in training and self.draw.random() < 0.7 else None
            training[key] = self.record(kept_text)
        training.pop(self.draw.choice(IDS), None)
        if self.draw.random() < 0.5:
            self.trained().save(self.path)
        else:
            self.trained().save(self.folder / "next")
            os.replace(self.folder / "next", self.path)
        self.plain.retrain()

    def assert_has_the_records(self, model):
        store = model.state.store
        rows = live_rows(store)
        found = sorted(zip(ids_of(store, rows), map(tuple, labels_of(store, rows)), strict=True))
        assert found == sorted((key, labels) for key, (_, labels) in (UNTOUCHED | self.plain.model).items())

    def check(self):
        self.live.poll()
        self.live.poll()
        self.assert_has_the_records(self.live.served.model)
        self.assert_has_the_records(mlnb.load(self.path))


STEPS = {
    "correct": 8,
    "correct_by_command": 2,
    "undo": 4,
    "revert": 3,
    "forget": 2,
    "checkpoint": 2,
    "kill": 1,
    "rename": 1,
    "retrain": 2,
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLNB_SEEDS", "2"))))
def test_what_stands_is_what_a_plain_model_says(seed, tmp_path):
    (tmp_path / "models").mkdir()
    team = Team(seed, tmp_path / "models")
    for step in team.draw.choices(list(STEPS), list(STEPS.values()), k=40):
        print(step)
        getattr(team, f"do_{step}")(team.draw.choice(USERS))
        team.check()
    team.live.close()
    assert counts_of(mlnb.load(team.path)) == counts_of(team.trained(team.plain.model))
    on_disk = b"".join(each.read_bytes() for each in team.folder.iterdir())
    changes, model = team.plain.changes, team.plain.model
    kept = {version.record[0] for each in changes for version in (each.before, each.after) if version}
    for key, text in team.plain.erased:
        if text not in kept | {text for text, _ in model.values()}:
            assert text.split()[-1].encode() not in on_disk
        if key not in model and not any(each.id == key and (each.before or each.after) for each in changes):
            assert key.encode() not in on_disk
