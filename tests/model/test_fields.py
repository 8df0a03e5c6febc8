"""Fields are evidence: categories, lists and numbers."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mlnb
from mlnb.arrays import row_numbers
from mlnb.checked_arrays import CheckedArrays, DamageError, flattened
from mlnb.io.batches import documents_of
from mlnb.naive_bayes.decoder import Decoder
from mlnb.ranking.source import Dimensions
from mlnb.strings import Strings
from mlnb.text.field_terms import EXACT, spell_fields
from mlnb.text.terms import terms_of_records

PRESETS = ["accurate", "fast", "paper"]
TEAMS = ["billing", "network", "printers", "security"]
WORDS = ["please", "help", "urgent", "broken", "again", "today", "cannot", "open", "slow", "error", "screen"]


def tickets(count, seed=0):
    """The reporter, a code, decides the team. The text and the last three fields tell nothing."""
    random, team_of = np.random.default_rng(seed), np.random.default_rng(0).integers(4, size=60)
    return [
        {
            "id": f"{seed}-{row}",
            "text": " ".join(random.choice(WORDS, 5)),
            "labels": [TEAMS[team_of[reporter]]],
            "reporter": 20 + reporter,
            "colour": str(random.choice(["red", "green", "light blue"])),
            "serial": f"no {seed} {row}",
            "site": "Oslo",
        }
        for row, reporter in enumerate(random.integers(60, size=count).tolist())
    ]


def train(records, fields=("reporter", "colour", "serial", "site"), **options):
    return mlnb.train(records, field_column=list(fields), threads=1, **options)


def answers(model, records):
    return [(list(each.labels), list(each.scores)) for each in model.predict(records, top_k=3)]


def accuracy(model, records):
    pairs = zip(answers(model, records), records, strict=True)
    return np.mean([labels[:1] == record["labels"] for (labels, _), record in pairs])


@pytest.fixture(scope="module", params=PRESETS)
def model(request):
    return train(tickets(600), preset=request.param)


@pytest.fixture(scope="module")
def accurate():
    return train(tickets(600))


def test_a_category_decides(model):
    assert accuracy(model, tickets(200, seed=1)) > 0.95


def test_an_unseen_value_changes_nothing(model):
    records = [each | {"text": each["text"] + " " + each["serial"] * 9} for each in tickets(30, seed=1)]
    unseen, empty = ([each | {"reporter": value} for each in records] for value in (81, None))
    assert answers(model, unseen) == answers(model, empty)


def test_explanations_name_the_field(model):
    record = tickets(1)[0]
    strongest = model.explain([record])[0].words[0]
    assert (strongest.word, strongest.spans) == (f"reporter = {record['reporter']}", [])


def test_a_value_is_no_word(model):
    assert answers(model, ["reporter=25", "reporter 25", "Oslo"]) == answers(model, ["", "", ""])


def test_saving_slimming_and_pickling_change_no_answer(model, tmp_path):
    records = tickets(50, seed=1)
    model.save(tmp_path / "whole.mlnb")
    model.slim().save(tmp_path / "slim.mlnb")
    for other in (*map(mlnb.load, tmp_path.glob("*.mlnb")), pickle.loads(pickle.dumps(model))):
        assert answers(other, records) == answers(model, records)
        assert other.state.field_precisions == model.state.field_precisions


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_useless_fields_are_left_out_also_after_an_update(preset):
    model, records = train(tickets(600), preset=preset), tickets(50, seed=1)
    assert model.state.field_precisions == {"colour": [], "reporter": [EXACT], "serial": [], "site": []}
    without = [each | {"colour": None, "serial": None, "site": None} for each in records]
    for each in (model, model.update(records[:3]), model.update(tickets(200, seed=2))):
        assert answers(each, records) == answers(each, without)


def test_a_flag_that_is_mostly_empty_is_of_use():
    records = [each | {"flag": "x" if each["labels"] == ["security"] else None} for each in tickets(300)]
    assert train(records, ["flag"]).state.field_precisions == {"flag": [EXACT]}


@pytest.mark.parametrize("preset", ["accurate", "fast"])
@pytest.mark.parametrize(
    ("draw", "edges"),
    [
        (lambda random: float(10 ** random.uniform(-2, 4)), [0.1, 20, 700]),
        (lambda random: float(random.uniform(1960, 2030)), [1980, 2000, 2010]),
        (lambda random: float(random.uniform(-50, 50)), [-20, 0, 30]),
    ],
    ids=["sizes", "years", "temperatures"],
)
def test_numbers_generalise(preset, draw, edges):
    random = np.random.default_rng(0)
    records = [each | {"size": draw(random)} for each in tickets(1000)]
    records = [each | {"labels": [TEAMS[np.searchsorted(edges, each["size"])]]} for each in records]
    model = train(records[:800], ["size"], preset=preset)
    assert accuracy(model, records[800:]) > 0.9
    record = records[-1] | {"size": 1.5 if edges[0] < 1000 else 1991.5}
    shown = [each.word for each in model.explain([record])[0].words]
    assert shown.count(f"size = {record['size']}") == 1


@pytest.mark.parametrize(
    ("value", "ranges"),
    [
        ("1987", ["####", "1###", "19##", "198#"]),
        ("-12.75", ["-##", "-1#", "-12", "-12.7"]),
        ("7.04", ["#", "7", "7", "7.04"]),
        ("0.00512", ["0.00#", "0.005", "0.0051", "0.00512"]),
        ("100.01", ["###", "1##", "10#", "100"]),
        ("0", ["0"] * 4),
        *((other, []) for other in ("1.2.3", "12a", "-", "1.", ".5", "a=5", "2020-01-02", "é")),
    ],
)
def test_a_number_has_ranges(value, ranges):
    _, spellings = spell_fields(Strings.of([f"n={value}"]))
    assert [each[1:] for each in spellings] == [f"n={each}" for each in (value, *ranges)]


def test_each_item_of_a_list_counts_once():
    records = [each | {"tags": [f"t{each['reporter']}", each["colour"]]} for each in tickets(500)]
    model = train(records[:400], ["tags"])
    assert accuracy(model, records[400:]) > 0.95
    assert answers(model, [each | {"tags": each["tags"] * 2} for each in records]) == answers(model, records)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("count", [8, 600])
def test_records_need_no_text(preset, count):
    records = [each | {"text": ""} for each in tickets(count)]
    model = train(records, ["reporter"], preset=preset)
    assert accuracy(model, records) == 1
    assert mlnb.evaluate(model, records)["micro_f1"] > 0.95


@pytest.mark.parametrize("count", [4, 100], ids=["patched", "rebuilt"])
def test_an_update_teaches_a_new_value_and_forgetting_leaves_no_trace(accurate, count, tmp_path):
    new = [each | {"reporter": "Ada Lovelace", "labels": ["legal"]} for each in tickets(count, seed=2)]
    asked = [each | {"reporter": "Ada Lovelace"} for each in tickets(5, seed=3)]
    updated = accurate.update(new)
    assert bool(updated.state.store.pending) == (count == 4)
    assert [labels[0] for labels, _ in answers(updated, asked)] == ["legal"] * 5
    updated.save(path := tmp_path / "model.mlnb")
    assert answers(mlnb.load(path), asked) == answers(updated, asked)
    assert b"Lovelace" in path.read_bytes()

    forgetful = mlnb.load(path).update(forget=[each["id"] for each in new])
    assert answers(forgetful, asked) == answers(forgetful, [each | {"reporter": None} for each in asked])
    forgetful.save(path := tmp_path / "forgetful.mlnb")
    assert b"Lovelace" not in path.read_bytes()


def test_forgetting_keeps_the_other_values_under_a_stemmer():
    records = tickets(300)
    model = train(records, stem="english").update(forget=[each["id"] for each in records[:50]]).erased()
    assert model.state.field_precisions == {"colour": [], "reporter": [EXACT], "serial": [], "site": []}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_merge_knows_the_values_of_each_part(preset):
    records = tickets(800)
    parts = [[each for each in records if each["reporter"] % 2 == rest] for rest in (0, 1)]
    assert accuracy(mlnb.merge([train(part, preset=preset) for part in parts]), tickets(200, seed=1)) > 0.95


def test_a_growing_model_comes_to_judge_its_fields():
    model = train(tickets(8))
    for seed in range(1, 5):
        model = model.update(tickets(150, seed))
    assert model.state.field_precisions["colour"] == []
    assert model.state.ranker.documents > 300
    assert accuracy(model, tickets(200, seed=9)) > 0.95


def test_negatives_keep_their_fields():
    records = [each | {"labels": []} if each["labels"] == ["billing"] else each for each in tickets(800)]
    model = train(records[:600], unlabelled="negative")
    pairs = zip(model.predict(records[600:]), records[600:], strict=True)
    assert np.mean([list(answer.labels) == record["labels"] for answer, record in pairs]) > 0.95


def field_features(model, records):
    """By record and candidate label, the features of the source `fields`."""
    state, documents = (
        model.state,
        documents_of(records, model.state.schema, "predict"),
    )
    terms = terms_of_records(documents, state.settings)
    found, _ = state.sources.gather(Decoder(state.index, state.settings), terms)
    names = ["field_0_share", "field_0_lift", "field_0_documents"]
    features = found.evidence[:, list(map(state.sources.features.index, names))].tolist()
    keys = zip(row_numbers(found.offsets).tolist(), state.labels.by_id.listed(found.labels), strict=True)
    return dict(zip(keys, features, strict=True))


def test_the_source_counts_the_documents_with_a_value_also_after_a_patch():
    records = [
        each | {"labels": ["network"]} if row % 7 == 0 else each for row, each in enumerate(tickets(600))
    ]
    new = [each | {"reporter": "Ada"} for each in tickets(2, seed=1)] + tickets(3, seed=2)
    model = train(records, ["reporter"]).update(new, forget=[each["id"] for each in records[:3]])
    assert model.state.store.pending
    kept, asked = records[3:] + new, records[:20] + new
    features = field_features(model, asked)
    for (row, label), found in features.items():
        same = [each["labels"] for each in kept if each["reporter"] == asked[row]["reporter"]]
        hits, size = same.count([label]), sum(each["labels"] == [label] for each in kept)
        lift = (hits + 0.5) / (len(same) * size / (len(kept) + 1) + 0.5)
        expected = [(hits / (len(same) + 1)) ** 0.5, np.log(lift), np.log1p(len(same))]
        assert found == pytest.approx(expected, abs=0.01)
    assert len(features) > 2 * len(asked)


def test_only_a_model_with_fields_has_the_source(accurate):
    assert "any_value" in accurate.state.sources.features
    assert "any_value" not in train(tickets(50), []).state.sources.features


def test_more_fields_than_slots_all_count():
    records = [each | {f"f{each['reporter'] % 12}": each["reporter"]} for each in tickets(1200)]
    records = [{f"f{number}": None for number in range(12)} | each for each in records]
    assert accuracy(train(records[:1000], [f"f{number}" for number in range(12)]), records[1000:]) > 0.95


def test_records_without_a_text_are_audited_and_picked():
    records = [each | {"text": ""} for each in tickets(400)]
    model, wrong = train(records, ["reporter"]), min(set(TEAMS).difference(records[5]["labels"]))
    records[5] = records[5] | {"labels": [wrong]}
    assert mlnb.audit(records, field_column="reporter", threads=1)["id"][0].as_py() == records[5]["id"]
    assert (
        len(mlnb.pick(model, [each | {"text": "", "reporter": 99} for each in tickets(9, seed=1)], n=1)) == 1
    )


def test_the_source_weighs_documents():
    records = [each | {"weight": 1} for each in tickets(300)]
    new = [
        each | {"reporter": "Ada", "labels": [label], "weight": weight}
        for each, label, weight in zip(tickets(2, seed=1), TEAMS, (9, 1), strict=False)
    ]
    trained = train(records + new, ["reporter"], weight_column="weight")
    for model in (trained, train(records, ["reporter"], weight_column="weight").update(new)):
        heavy, light = (field_features(model, new)[0, label][0] for label in TEAMS[:2])
        assert heavy / light == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    "damage", [lambda cells: cells[::-1].copy(), lambda cells: cells + 4, lambda cells: cells + (1 << 60)]
)
def test_damaged_counts_of_the_source_are_refused(accurate, damage):
    [source] = [each for each in accurate.state.sources.members if each.name == "fields"]
    arrays, sizes = flattened(source.to_arrays()), Dimensions.unpatched(len(accurate.state.index.idf), 4, 600)
    assert source.from_arrays(CheckedArrays(arrays), sizes, source.parameters).columns == ("reporter",)
    arrays["counts.cells"] = damage(arrays["counts.cells"])
    with pytest.raises(DamageError, match=r"counts\.cells"):
        source.from_arrays(CheckedArrays(arrays), sizes, source.parameters)


@pytest.mark.parametrize("kind", ["dicts", "frame", "csv", "jsonl", "parquet"])
def test_a_table_needs_no_text_column(kind, tmp_path):
    frame = pd.DataFrame(tickets(300))[["id", "reporter", "labels"]]
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    table = {"dicts": frame.to_dict("records"), "frame": frame}.get(kind, tmp_path / f"a.{kind}")
    train(table, ["reporter"]).save(tmp_path / "model.mlnb")
    model = mlnb.load(tmp_path / "model.mlnb")
    assert (model.state.schema.texts, model.state.schema.fields) == ((), ("reporter",))
    assert mlnb.evaluate(model, table)["micro_f1"] == 1
    assert answers(model, frame.assign(title="billing")) == answers(model, frame)
    new = [{"id": f"new {row}", "reporter": "Ada", "labels": ["legal"]} for row in range(3)]
    assert accuracy(model.update(new), [{"reporter": "Ada", "labels": ["legal"]}]) == 1


def test_fields_do_not_pass_over_running_text_in_silence():
    frame = pd.DataFrame(tickets(50)).rename(columns={"text": "summary"})
    with pytest.raises(mlnb.DataError, match="leaves out 'summary'"):
        train(frame, ["reporter"])
