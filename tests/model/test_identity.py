"""What a record is: which documents an edit removes, and for which records a correction answers."""

import pickle
import random
import unicodedata

import pyarrow as pa
import pytest
from corpora import corpus, file_bytes, pending, rebuilt
from storage.journals import write_journal
from storage.released import record

import mlnb
from mlnb.corrections import Correction
from mlnb.records import Documents
from mlnb.server.live_model import LiveModel
from mlnb.server.metrics import Metrics
from mlnb.server.teaching import Teaching
from mlnb.strings import Strings
from mlnb.text.content import content_keys_of
from mlnb.text.words import string_keys

TEXTS, LABELS = corpus(200)
LEAD = " ".join(TEXTS[:8])
REPORTS = [("r1", "Annual report", ["L001"]), ("r2", "Annual report", ["L002"])]


def table(*rows):
    schema = pa.schema({"id": pa.string(), "text": pa.string(), "labels": pa.list_(pa.string())})
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=False)) for row in rows], schema)


def trained(*rows, **settings):
    others = [(None, *row) for row in zip(TEXTS, LABELS, strict=True)]
    return mlnb.train(table(*others, *rows), calibrate=False, threads=1, **settings)


def pinned(model, own_id, text, **fields):
    """The labels that a record gets at score 1."""
    (answer,) = model.predict(pa.Table.from_pylist([{"id": own_id or "", "text": text, **fields}]))
    return [label for label, score in zip(answer.labels, answer.scores, strict=True) if score == 1]


def documents(model):
    return model.describe()["documents"]


def forms_of(model):
    return model, rebuilt(model), model.slim(), pickle.loads(pickle.dumps(model)), mlnb.merge([model])


def test_contents_are_equal_but_for_normalisation_and_white_space():
    draw = random.Random(0)
    alphabet = "aA<é\u0301\u0323eйи\u0306Å\u212b’\u4e00\uf900\u8c48가\u1100\u1161²"
    alphabet += "\u2000\u2028\u3000\u00a0\x85\x1c\t\n  "
    texts = ["".join(draw.choices(alphabet, k=draw.randrange(5))) for _ in range(20_000)]
    keys = content_keys_of(Documents.unlabelled(Strings.of(texts))).tolist()
    plain = [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]
    assert len({*keys}) == len({*plain}) == len({*zip(keys, plain, strict=True)})


@pytest.mark.parametrize(
    ("first", "second", "settings"),
    [
        ("dose < 5", "dose > 5", {}),
        ("it", "IT", {}),
        (f"{LEAD} oak elm oak fir", f"{LEAD} oak oak elm fir", {}),
        ("universal organs", "university organ", {"stem": "english"}),
    ],
)
def test_texts_with_the_same_terms_are_told_apart(first, second, settings, update):
    model = trained((None, first, ["L001"]), (None, second, ["L002"]), **settings)
    corrected = update(model, [first], [["new"]], replace=True)
    assert documents(corrected) == 202
    assert [pinned(corrected, None, text) for text in (first, second)] == [["new"], []]


@pytest.mark.parametrize(
    ("old", "new", "trace", "settings"),
    [
        ("Dose <<< 5", "dose 5", b"<<<", {}),
        (f"{LEAD} Hastings", f"{LEAD} haste", b"hastings", {"stem": "english"}),
    ],
)
def test_a_records_old_text_is_erased_though_the_terms_stay(old, new, trace, settings):
    small = mlnb.train(TEXTS[:30], LABELS[:30], **settings).update(table(("x", old, ["L001"])))
    for model in (trained(("x", old, ["L001"]), **settings), small):
        assert trace in file_bytes(model)
        assert trace not in file_bytes(model.update(table(("x", new, ["L001"])), replace=True))


def test_a_correction_without_an_id_removes_no_record_that_has_one(update):
    corrected = update(trained(*REPORTS), ["Annual report"], [["new"]], replace=True)
    assert documents(corrected) == 203
    assert [pinned(corrected, own, "Annual report") for own in (None, "r1")] == [["new"]] * 2
    assert documents(corrected.update(forget=["r1", "r2"])) == 201


def test_a_correction_answers_for_its_own_record():
    one = trained(*REPORTS).update(table(("r1", "Annual report", ["first"])), replace=True)
    both = one.update(table(("r2", "Annual report", ["second"])), replace=True)
    assert pending(both)
    asked = [
        ("r1", "Annual report"),
        ("r2", "Annual report"),
        (None, "Annual report"),
        ("r1", "Annual reports"),
    ]
    for model in forms_of(one):
        assert [pinned(model, *each) for each in asked] == [["first"], [], ["first"], []]
    for model in forms_of(both):
        assert [pinned(model, *each) for each in asked] == [["first"], ["second"], [], []]
    assert [pinned(both.update(forget=["r1"]), *each) for each in asked] == [[], ["second"], ["second"], []]


def test_fields_are_part_of_the_content():
    rows = [{"text": text, "shop": "north", "labels": own} for text, own in zip(TEXTS, LABELS, strict=True)]
    rows.append(rows[0] | {"shop": "south"})
    model = mlnb.train(mlnb.read(pa.Table.from_pylist(rows), field_column="shop"), calibrate=False)
    corrected = model.update(pa.Table.from_pylist([rows[0] | {"labels": ["new"]}]), replace=True)
    assert documents(corrected) == 201
    assert [pinned(corrected, None, TEXTS[0], shop=shop) for shop in ("north", "south")] == [["new"], []]


@pytest.mark.parametrize(("stored", "given"), [("café", "cafe\u0301"), ("cafe\u0301", "café")])
def test_ids_are_compared_after_normalisation(stored, given):
    model = trained((stored, "heron", ["L001"]))
    corrected = model.update(table((given, "egret", ["new"])), replace=True)
    assert (documents(corrected), pinned(corrected, stored, "egret")) == (201, ["new"])
    assert documents(model.update(forget=[given])) == 200


def test_an_id_names_no_document_that_has_it_for_its_text():
    model = trained(("heron", "egret", ["L001"]), (None, "heron", ["L002"]))
    assert documents(model.update(forget=["heron"])) == 201


def test_an_older_models_snippets_spare_the_records_that_are_plainly_others(tmp_path):
    old = record.open_sample("0.2.0", "accurate", tmp_path)
    text = next(each for each in record.Corpus().documents(299, record.LABEL_COUNT)[0] if len(each) < 150)
    assert documents(old.update([f" {text}"], [["new"]], replace=True)) == documents(old)
    assert documents(old.update([f"< {text}"], [["new"]], replace=True)) == documents(old) + 1


def test_an_older_journal_does_on_its_own_model_what_was_acknowledged(tmp_path):
    path, own_id = record.unpack("0.2.0", "accurate", tmp_path), "cafe\u0301"
    before, spelt = documents(mlnb.load(path)), int(string_keys(Strings.of([own_id]))[0])
    corrections = [Correction("Zebra finch!", ["s1"], own_id), Correction("zebra finch", ["s2"])]
    entries = [{"documents": [each]} for each in corrections]
    write_journal(path, *entries)
    model = mlnb.load(path)
    assert (documents(model), pinned(model, None, "ZEBRA FINCH")) == (before + 1, ["s2"])
    assert b"finch!" not in file_bytes(model)
    write_journal(path, *entries, {"forget": [spelt]})
    assert b"zebra" not in file_bytes(mlnb.load(path))


def test_a_retrained_model_takes_a_journal_record_by_record(tmp_path):
    trained(*REPORTS).save(path := tmp_path / "m.mlnb")
    write_journal(path, {"documents": [Correction("Annual report", ["any"])]})
    live = LiveModel("m", str(path), {}, Metrics(), learns=True)
    live.teach(
        Teaching(
            [Correction("Annual report", ["first"], "r1"), Correction("Annual report", ["second"], "r2")],
            [],
            {},
        )
    )
    live.checkpoint()
    trained(*REPORTS).save(path)
    model = mlnb.load(path)
    assert [pinned(model, own, "Annual report") for own in ("r1", "r2")] == [["first"], ["second"]]
    assert documents(model) == 202
