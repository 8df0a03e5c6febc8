"""Training chooses a text's lead and how far its pairs go, and nothing else depends on the choice."""

import contextlib
import logging
import random
from itertools import pairwise

import numpy as np
import pytest
from corpora import file_bytes, micro_f1, stored_counts
from model.same_counts import columns, counts_of
from server.teachers import live_model

import mlnb
from mlnb.cli.app import run
from mlnb.corrections import Correction
from mlnb.io.batches import batches
from mlnb.io.tables.columns import title_among
from mlnb.model.inspection import stored_text_keys
from mlnb.server.teaching import Teaching
from mlnb.settings import Settings, position_of
from mlnb.strings import Strings
from mlnb.text.terms import terms_of, terms_of_records
from mlnb.training import fit_sources, position_sample
from mlnb.training.stray_words import with_stray_words
from mlnb.update.store import labels_of, live_rows

BANNER = "This mail is from outside the firm, so open no links or files unless you trust the one who sent it."
NEUTRAL = {"pair_words": 200, "title_lead": False, "lead_words": 12, "lead_weight": 1.0}
WITH_LEAD = NEUTRAL | {"pair_words": 16, "lead_weight": 4.0}
SIGNS = ["itch", "ache", "chill", "cramp"]


def words(draw, count, topic=None, share=0.5):
    """So many words, of which a share are a topic's own."""
    return " ".join(
        f"t{topic}x{draw.randrange(12)}y"
        if topic is not None and draw.random() < share
        else f"w{draw.randrange(300)}y"
        for _ in range(count)
    )


def rows_of(parts, count=240, seed=0):
    """Each text has these parts: a length, and the share of words that tell its label."""
    draw = random.Random(seed)
    return [
        (" ".join(words(draw, length, row % 6, share) for length, share in parts), [f"t{row % 6}"])
        for row in range(count)
    ]


EVEN, TITLED = rows_of([(20, 0.3)]), rows_of([(10, 0.5), (40, 0.05)])


def reports(count, seed, filler):
    """After the filler, each text affirms one sign and denies another."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        present, absent = draw.sample(SIGNS, 2)
        rows.append(
            (" ".join([filler(draw), *draw.sample([f"has {present}.", f"denies {absent}."], 2)]), [present])
        )
    return rows


def trained(rows, **options):
    return mlnb.train(*columns(rows), **{"threads": 1, "calibrate": False} | options)


def chosen(rows, **options):
    return position_of(trained(rows, **options).settings)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (EVEN, NEUTRAL),
        (EVEN[:3], NEUTRAL),
        (TITLED, WITH_LEAD),
        (rows_of([(40, 0.05), (10, 0.5)]), NEUTRAL | {"pair_words": 16}),
        (rows_of([(24, 0.5), (60, 0.05)]), WITH_LEAD | {"lead_words": 24, "pair_words": 28}),
        ([(f"{BANNER} {text}", labels) for text, labels in EVEN], NEUTRAL),
    ],
    ids=["even", "few", "lead", "tail", "long lead", "banner"],
)
def test_a_lead_is_taken_only_where_its_words_tell_more(rows, expected):
    assert chosen(rows) == expected
    assert chosen(rows, preset="fast") == expected | {"pair_words": 16}


def test_a_banner_that_training_never_saw_does_not_hide_a_text():
    texts, labels = columns(rows_of([(8, 0.6)], 60, seed=1))
    draw = random.Random(2)
    banner = " ".join(words(draw, 1, topic % 2, 1) for topic in range(2)) + " " + words(draw, 18)
    scores = [
        micro_f1(
            trained(rows_of([(8, 0.6)]), **given).predict([f"{banner} {text}" for text in texts]), labels
        )
        for given in ({}, WITH_LEAD)
    ]
    assert scores[0] > 0.9 > scores[1]


@pytest.mark.parametrize(
    ("filler", "pair_words"),
    [(lambda _: BANNER, 200), (lambda draw: words(draw, 60), 200), (lambda draw: words(draw, 250), 10_000)],
    ids=["banner", "long", "very long"],
)
def test_a_late_negation_is_learnt(filler, pair_words):
    model, (texts, labels) = trained(reports(200, 0, filler), calibrate=True), columns(reports(50, 1, filler))
    assert position_of(model.settings) == NEUTRAL | {"pair_words": pair_words}
    assert micro_f1(model.predict(texts, top_k=1), labels) > 0.9


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"lead_weight": 2}, WITH_LEAD | {"lead_weight": 2}),
        ({"lead_words": 30}, WITH_LEAD | {"lead_words": 30, "pair_words": 34}),
        ({"pair_words": 5}, NEUTRAL | {"pair_words": 5}),
    ],
)
def test_what_is_given_stays(given, expected):
    assert chosen(EVEN, **given) == expected


def test_the_first_tokeniser_keeps_the_position_of_its_models():
    settings = trained(EVEN, tokeniser=1).settings
    assert (settings.pair_words, settings.lead_words, settings.lead_weight) == (16, 12, 4)


def test_the_sample_owes_nothing_to_order_batches_or_shards(monkeypatch):
    monkeypatch.setattr(position_sample, "SAMPLE_BYTES", 20_000)

    def sample(*shards, size=1000):
        whole = position_sample.sample_texts((), Settings())
        for shard in shards:
            pieces = (
                next(batches(*columns(shard[at : at + size]), purpose="train"))
                for at in range(0, len(shard), size)
            )
            whole.merge(position_sample.sample_texts(pieces, Settings()))
        return list(whole.finish().distinct().texts)

    rows = [*TITLED, *EVEN, *rows_of([(400, 0.1)], 20)]
    expected = sample(rows)
    assert 20 < len(expected) < 200
    assert sample(sorted(rows, key=lambda row: row[1]), size=7) == expected
    for cut in range(1, 40, 3):
        assert sample(rows[cut:], rows[:cut], size=100) == expected


def test_an_input_that_is_read_once_and_outgrows_memory_gives_the_same_model(monkeypatch):
    def train():
        return mlnb.train(
            (next(batches(*columns(TITLED[at : at + 50]), purpose="train")) for at in range(0, 240, 50)),
            preset="fast",
        )

    expected = train()
    monkeypatch.setattr(position_sample, "bytes_of", lambda _: 70 << 20)
    assert expected.describe()["documents"] == len(TITLED)
    assert file_bytes(train()) == file_bytes(expected)


def records(count=240, seed=0, title_share=0.5):
    draw = random.Random(seed)
    return [
        {
            "body": words(draw, 30, row % 6, 0.1),
            "Mail subject": words(draw, draw.choice([0, 3, 20]), row % 6, title_share),
            "labels": f"t{row % 6}",
        }
        for row in range(count)
    ]


def of_records(rows, text_column=("body", "Mail subject"), **options):
    return mlnb.train(rows, text_column=list(text_column), threads=1, calibrate=False, **options)


@pytest.mark.parametrize("stem", ["", "english"])
@pytest.mark.parametrize("text_column", [("title", "a", "b"), ("a", "title", "b"), ("a", "b", "title")])
def test_a_title_is_the_lead_wherever_it_stands_and_however_long(text_column, stem):
    long = [f"t{number}x" for number in range(30)]
    rows = [
        {"a": "größe+ 木材", "title": " ".join(long), "b": "elm", "labels": "x"},
        {"a": "oak", "title": "", "b": "ash", "labels": "y"},
        {"a": "", "title": "fir", "b": "yew", "labels": "z"},
    ]
    model = of_records(rows, text_column, pair_words=2, stem=stem, weighting="none")
    counts = {word: count for (word, _), count in stored_counts(model).items()}
    assert {word for word, count in counts.items() if count > 1} == {*long, "fir"}
    assert {*map(" ".join, pairwise(long)), "oak ash"} <= counts.keys()
    assert "t29x elm" not in counts


@pytest.mark.parametrize(
    "names",
    [
        ["AbstractText", "ArticleTitle"],
        ["Journal title", "Title"],
        ["summary", "Title (en)"],
        ["subtitle", "title1"],
    ],
)
def test_a_title_is_known_by_its_name(names):
    assert title_among(names) == 1


def test_a_title_that_tells_nothing_is_no_lead():
    assert of_records(records()).settings.title_lead
    assert position_of(of_records(records(title_share=0), ["Mail subject", "body"]).settings) == NEUTRAL
    assert not of_records(records(), lead_words=5).settings.title_lead


@pytest.mark.parametrize(
    ("text_column", "lead_words"), [(("Mail subject", "body"), 12), (("body", "Mail subject"), 0)]
)
def test_a_bare_text_has_the_lead_that_suits_the_joined_columns(text_column, lead_words):
    model, asked = of_records(records(600), text_column), records(60, seed=1)
    assert (model.settings.title_lead, model.settings.lead_words) == (True, lead_words)
    texts = [" ".join(row[name] for name in text_column) for row in asked]
    bare = model.predict(texts, top_k=1)
    assert micro_f1(bare, [[row["labels"]] for row in asked]) > 0.85
    untitled = model.predict([{"body": text, "Mail subject": ""} for text in texts], top_k=1)
    assert (list(bare) == list(untitled)) == (not lead_words)


def test_titles_follow_their_rows():
    (batch,) = batches(mlnb.read(records(9), text_column=["body", "Mail subject"]), purpose="train")
    settings, rows = Settings(title_lead=True), np.arange(3, 9)
    expected = terms_of_records(batch, settings).take(rows).counts
    assert expected.max() >= 4
    for part in (batch.take(rows), batch.slice(3, 9), batch.join([batch.slice(3, 5), batch.slice(5, 9)])):
        assert np.array_equal(terms_of_records(part, settings).counts, expected)


def test_a_correction_keeps_its_title_in_the_history_and_its_export(tmp_path):
    path, exported = tmp_path / "tags.mlnb", tmp_path / "current.jsonl"
    of_records(rows := records(20)).save(path)
    new = [
        {"body": "größe elm", "Mail subject": "oak bark", "labels": "tree"},
        {"body": "fin", "Mail subject": "", "labels": "fish"},
    ]
    mlnb.load(path).update(new, replace=True, user="ada").save(path)
    of_records(rows).save(path)
    assert counts_of(mlnb.load(path)) == counts_of(of_records(rows + new))
    assert run(["history", str(path), "--current", "-o", str(exported)]) == 0
    assert counts_of(of_records(rows).update(exported)) == counts_of(of_records(rows + new))


@pytest.mark.parametrize("title", ["oak bark", "oak\nbark", ""])
@pytest.mark.parametrize("text_column", [("body", "Mail subject"), ("Mail subject", "body")])
def test_a_record_that_is_corrected_by_its_id_keeps_its_title(text_column, title, tmp_path):
    record = {"id": "r", "body": "größe oak\nelm", "Mail subject": title, "labels": "t0"}
    model = of_records([record, *records(20)], text_column, title_lead=True)
    model.save(path := tmp_path / "tags.mlnb")
    with contextlib.closing(live_model(path)) as live:
        live.teach(Teaching([Correction("", ["t1"], "r")], relabels=True))
    assert counts_of(mlnb.load(path)) == counts_of(model.update([record | {"labels": "t1"}], replace=True))
    assert mlnb.history(path, current=True).to_pylist() == [record | {"labels": ["t1"]}]
    mlnb.revert(path, change=1)
    assert counts_of(mlnb.load(path)) == counts_of(model)


def test_an_update_keeps_the_choice():
    assert position_of(trained(EVEN[:30]).update(*columns(TITLED)).settings) == NEUTRAL


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_models_that_chose_differently_merge(preset):
    other = [(text.replace("t", "u"), [f"u{label}"]) for text, (label,) in EVEN[:200]]
    large, small = trained(TITLED, preset=preset), trained(other, preset=preset)
    merged = mlnb.merge([small, large])
    assert position_of(small.settings) != position_of(large.settings) == position_of(merged.settings)
    texts, labels = columns(TITLED[:50] + other[:50])
    assert micro_f1(merged.predict(texts, top_k=1), labels) > 0.95


@pytest.mark.parametrize("stem", ["", "english"])
def test_a_stored_text_has_the_key_that_a_release_gave_it_whatever_the_choice(stem):
    expected = stored_text_keys(trained(TITLED[:20], tokeniser=1, stem=stem).state)
    for given in (NEUTRAL, WITH_LEAD, {"lead_words": 3, "pair_words": 5}):
        assert np.array_equal(stored_text_keys(trained(TITLED[:20], stem=stem, **given).state), expected)


@pytest.mark.parametrize("fields", [{}, {"field_column": "shelf"}], ids=["same columns", "a new field"])
def test_corrections_erasures_and_reverts_carry_over_to_a_model_that_chose_otherwise(fields, tmp_path):
    path, rows = (
        tmp_path / "tags.mlnb",
        [{"text": text, "labels": label, "shelf": "s"} for text, (label,) in TITLED],
    )
    of_records(rows[:20], ["text"]).save(path)
    mlnb.load(path).update([rows[0] | {"labels": "t5"}], replace=True, user="ada").save(path)
    mlnb.load(path).update(forget=["2"], user="ada").save(path)
    assert position_of(mlnb.load(path).settings) != WITH_LEAD
    of_records(rows, ["text"], **fields).save(path)

    def labels_by_text():
        state = mlnb.load(path).state
        assert position_of(state.settings) == WITH_LEAD
        live = live_rows(state.store)
        assert len(live) == len(rows) - 1
        return {
            state.store.id_and_snippet(row)[1]: own
            for row, own in zip(live.tolist(), labels_of(state.store, live), strict=True)
        }

    assert labels_by_text()[rows[0]["text"][:200]] == ["t5"]
    assert rows[1]["text"][:200] not in labels_by_text()
    mlnb.revert(path, change=1)
    assert labels_by_text()[rows[0]["text"][:200]] == ["t0"]


def test_training_inspect_tune_and_audit_tell_the_choice(caplog):
    told = "the first 12 words count 4 times; pairs come from the first 16 words"
    with caplog.at_level(logging.INFO, "mlnb"):
        assert trained(TITLED).describe()["position"] == told
        mlnb.audit(*columns(TITLED), calibrate=False, threads=1)
    assert [each for each in caplog.messages if each.startswith("position")] == [f"position: {told}"] * 2
    assert mlnb.tune(*columns(EVEN), preset="fast", trials=1, threads=1).settings.lead_weight == 1


def test_stray_words_go_before_some_short_texts_where_there_is_no_lead():
    texts = [f"own{row} words{row}" for row in range(12)] + ["", "long " * 100]
    settings = Settings(lead_weight=1)
    terms, _ = terms_of(Strings.of(texts), settings)
    rows, copies = with_stray_words(terms, settings)
    assert rows.tolist() == [0, 4, 8]
    others = {word for row in range(12) if row % 4 for word in texts[row].split()}
    for row, copy in zip(rows, copies.normalised, strict=True):
        *stray, first, second = copy.split()
        assert f"{first} {second}" == texts[row]
        assert len(stray) >= 10
        assert set(stray) <= others
    assert with_stray_words(terms, Settings(lead_weight=4)) is None


@pytest.mark.parametrize("has_two", [False, True])
def test_stray_words_teach_only_the_network_and_only_of_single_labels(has_two, monkeypatch):
    texts, labels = columns(rows_of([(8, 0.6)]))
    labels = [[*own, "extra"] if has_two and row % 2 else own for row, own in enumerate(labels)]
    taught = mlnb.train(texts, labels)
    monkeypatch.setattr(fit_sources, "with_stray_words", lambda *_: None)
    plain = mlnb.train(texts, labels)
    assert (file_bytes(taught) == file_bytes(plain)) == has_two
    assert taught.describe()["validation"]["documents"] == plain.describe()["validation"]["documents"]
