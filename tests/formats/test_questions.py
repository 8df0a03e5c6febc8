"""A file with two readings is asked about, every flag that the question names works, and others are read."""

import csv
import io
import json
import logging
import re
import shlex
from types import SimpleNamespace

import pandas as pd
import pytest
from formats.reading import rows
from formats.test_label_cells import labels, records, table

import mlnb
from mlnb import DataError
from mlnb.cli.app import run

OAK, RYE, COD = "Prune an old oak in winter", "Bake a rye loaf at home", "Grill a cod over the fire"
VALUE = r"""(?:'[^']*'|[^\s,;]+)"""
REPEATABLE = ("text_column", "label_column", "target_column", "empty_label")


def sheet(*lines):
    csv.writer(text := io.StringIO()).writerows(lines)
    return text.getvalue()


def answers_to(source):
    """The options of each run of flags in the question."""
    with pytest.raises(DataError) as caught:
        rows(source)
    answers = []
    for flags in re.findall(rf"--[a-z-]+ {VALUE}(?: --[a-z-]+ {VALUE})*", str(caught.value)):
        words, options = shlex.split(flags), {}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            name = flag[2:].replace("-", "_")
            options[name] = [*options.get(name, []), value] if name in REPEATABLE else value
        answers.append(options)
    return answers


@pytest.fixture(params=["csv", "frame", "xlsx", "parquet"])
def source(request, corpus, write):
    """source(CSV text, **options) -> the same table as a Corpus of each kind."""

    def make(content, **options):
        if request.param == "csv":
            return corpus("a.csv", content, **options)
        frame = pd.read_csv(io.StringIO(content), dtype=str, keep_default_na=False)
        if request.param == "frame":
            return mlnb.read(frame, **options)
        path = write(f"a.{request.param}", "")
        (frame.to_excel if request.param == "xlsx" else frame.to_parquet)(path, index=False)
        return mlnb.read(path, **options)

    return make


def columns(*cells):
    return sheet(["text", "a", "b"], *([OAK, *row.split()] for row in cells))


BOTH = {"label_column": ["a", "b"]}
# A table, the options to begin with, and the first row's labels under each answer.
QUESTIONS = {
    "commas in paths": (
        table("Pots, Pans & Lids > Woks", "Pots, Pans & Lids > Lids", "Tea > Green", name="categories"),
        {},
        [["Pots, Pans & Lids > Woks"], ["Pots", "Pans & Lids > Woks"]],
    ),
    "inverted names": (
        table(*["Smith, Ann", "Smith, Bob", "Trees"] * 2),
        {},
        [["Smith, Ann"], ["Smith", "Ann"]],
    ),
    "a comma under a singular name": (
        table("Trees, old", "Parks", name="category"),
        {},
        [["Trees, old"], ["Trees", "old"]],
    ),
    "commas in a few headings": (
        table("Gulf War, 1991", "Old oaks", "Rye bread", "Cod", "Sea salt"),
        {},
        [["Gulf War, 1991"], ["Gulf War", "1991"]],
    ),
    "phrases": (
        table(*["machine learning", "deep learning", "python"] * 3),
        {},
        [["machine learning"], ["machine", "learning"]],
    ),
    "case": (table("Oak", "OAK", "oak", "elm"), {}, [["oak"], ["Oak"]]),
    "a final stop": (table("rye.|elm", "rye"), {}, [["rye", "elm"], ["rye.", "elm"]]),
    "full width": (table("\uff43od", "cod"), {}, [["cod"], ["\uff43od"]]),
    **{mark: (table(mark, "oak", "elm|oak"), {}, [[], [mark]]) for mark in ("NA", "NULL", "\\N", "nan", "-")},
    "own values": (
        columns("oak glad", "rye sad", "oak sad"),
        BOTH,
        [["a=oak", "b=glad"], ["oak", "glad"]],
    ),
    "the same scale": (
        columns("good good", "bad fair", "fair good"),
        BOTH,
        [["a=good", "b=good"], ["good", "good"]],
    ),
    "marks in any language": (
        columns("ja nein", "ja ja", "nein ja"),
        BOTH,
        [["a"], ["b"], ["a=ja", "b=nein"], ["ja", "nein"]],
    ),
}


@pytest.mark.parametrize(("content", "given", "expected"), QUESTIONS.values(), ids=QUESTIONS)
def test_each_answer_gives_its_reading(content, given, expected, source, notes):
    answers = answers_to(source(content, **given))
    readings = [source(content, **(own if "target_column" in own else given | own)) for own in answers]
    assert [labels(reading)[0] for reading in readings] == expected
    assert not [record for record in notes.records if record.levelno >= logging.WARNING]


READINGS = {
    "escaped": (table(r"Cups\, mugs, Tea", "Tea"), {}, [["Cups, mugs", "Tea"], ["Tea"]]),
    "only escaped": (table(r"Cups\, mugs", "Green tea"), {}, [["Cups, mugs"], ["Green tea"]]),
    "escaped, with the flag": (table(r"a\;b;c"), {"label_separator": ";"}, [["a;b", "c"]]),
    "escaped in a path": (table(r"Tea > A\, b, Pots"), {"label_path": ">"}, [["Tea > A, b", "Pots"]]),
    "quoted": (table('Tea, "Cups, mugs"', "Tea"), {}, [["Tea", "Cups, mugs"], ["Tea"]]),
    "in brackets": (table("Oak (red, white), Elm", "Elm"), {}, [["Oak (red, white)", "Elm"], ["Elm"]]),
    "an entity": (table("R&amp;D; Tea", "Tea"), {}, [["R&amp;D", "Tea"], ["Tea"]]),
    "no-break spaces": (table("old\u00a0oak|elm\u200b", "old oak"), {}, [["old oak", "elm"], ["old oak"]]),
    "apart": (table("oak, elm", "oak", "elm", name="tag"), {}, [["oak", "elm"], ["oak"], ["elm"]]),
    "North America": (table("NA", "EU", "AS"), {}, [["NA"], ["EU"], ["AS"]]),
    "a denied mark": (columns("Ticked Unticked", "Ticked Ticked"), BOTH, [["a"], ["a", "b"]]),
    "a lone mark": (sheet(["text", "a", "b"], [OAK, "✓", ""], [RYE, "", "✓"]), BOTH, [["a"], ["b"]]),
    "one set in two columns": (columns("oak elm", "elm fir"), BOTH, [["oak", "elm"], ["elm", "fir"]]),
    "an answer that is no verdict": (
        sheet(["text", "answer", "tags"], [OAK, "reject", "trees"], [RYE, "Knead it", "bread"]),
        {},
        [["trees"], ["bread"]],
    ),
    "further header rows": (
        sheet(["Q1", "Q2"], ["Your view?", "Which topic?"], ['{"Id":"1"}', '{"Id":"2"}'], [OAK, "trees"]),
        {"text_column": "Q1", "label_column": "Q2"},
        [["trees"]],
    ),
    "a second header row": (
        sheet(["Q1", "Tags"], ["Your view?", "Tags"], [OAK, "trees"]),
        {"text_column": "Q1"},
        [["trees"]],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("content", "given", "expected"), READINGS.values(), ids=READINGS)
def test_the_data_decides(content, given, expected, source, notes):
    assert labels(source(content, **given)) == expected
    assert not [record for record in notes.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("prose", [(OAK, RYE), ("冬天修剪一棵老橡树", "在家里烤黑麦面包")])
def test_running_text_that_is_left_out_is_asked_about(prose, source, corpus):
    header = ["Title", "By", "Long Note", "tags"]
    lines = [
        ["One", "Doe, Ann; Roe, Bob", prose[0], "trees"],
        ["Two", "Poe, Eve; Low, Tim", prose[1], "bread"],
    ]
    content = sheet(header, *lines)
    answers = answers_to(source(content))
    assert [rows(source(content, **own))[0][0] for own in answers] == [f"One\n{prose[0]}", "One"]
    objects = json.dumps([dict(zip(header, line, strict=True)) for line in lines])
    assert answers_to(corpus("a.json", objects)) == answers


@pytest.mark.parametrize("case", [str.upper, str.title])
def test_running_text_in_capitals_is_asked_about(case, source):
    content = sheet(["title", "story", "tags"], ["One", case(OAK), "trees"], ["Two", case(RYE), "bread"])
    assert answers_to(source(content)) == [{"text_column": ["title", "story"]}, {"text_column": ["title"]}]


def test_a_small_share_of_the_text_is_no_question(source):
    lines = [["One", OAK * 3, "seen by me", "trees"], ["Two", RYE * 3, "not so sure", "bread"]]
    content = sheet(["title", "description", "notes", "tags"], *lines)
    assert rows(source(content))[0] == (f"One\n{OAK * 3}", ["trees"])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("label", "good|bad|very good|very bad|fair"),
        ("category", "Science|Fiction|Science Fiction|History"),
        ("category", "Tea > Green|Pots > Woks"),
        ("categories", "Science|Fiction|Science Fiction|History"),
        ("tags", "science|fiction|science fiction|history|travel"),
        ("tags", "red, hat|red, cap|tan, hat|tan, cap"),
        ("tags", "red, hat|tan, cap|scarf"),
        ("labels", "lost card|card arrival|card fee|transfer fee|balance"),
        ("labels", "Level 1|Level 2|Level 3"),
        ("labels", "Home Repair|Home Cleaning|Car Repair|Car Cleaning|Other"),
        ("subjects", "Roe, Ann|Doe, Bob|Roe, Bob|Doe, Ann"),
        ("tags", "machine learning|deep learning|deep learning theory"),
    ],
)
def test_one_label_of_several_words_is_not_split_in_silence(name, cells, corpus):
    content = table(*cells.split("|") * 5, name=name)
    assert answers_to(corpus("a.csv", content))[0] == {"label_separator": "none"}


@pytest.mark.parametrize(
    ("name", "joint", "cells"),
    [
        ("tags", ", ", ["War, Sea", "Farce", "Drama", "Farce, Drama", "War, Spy, Drama", "Noir, Crime"] * 5),
        ("tags", ", ", ["food, rye", "food, cod", "park, oak", "park, elm", "food, rye, yeast"] * 5),
        ("tags", " ", ["food rye", "food cod", "park oak", "park elm", "food rye yeast"] * 5),
        ("tags", " ", ["food", "food rye", "food cod", "park", "park oak"] * 5),
        ("tags", ", ", ["old oak, rye", "old oak, rye", "rye, cod", "elm, fir, cod", "tea, rye, old oak"]),
        ("tags", ", ", ["oak, elm, fir", "rye", "cod", "tea", "ash"]),
        ("label", " ", ["oak", "elm", "fir", "oak elm", "elm fir"] * 5),
        ("tags", " ", ["oak", "elm", "oak elm"] * 5),
        ("tag", " ", ["oak old-wood", "rye sour-dough", "cod nets", "tea", "elm bark", "fir red-cones sap"]),
        ("tag", " ", ["oak bark", "rye yeast", "sap oak", "cod", "nets cod bait", "tea rye", "elm fir"]),
        ("tag", ", ", ["oak, bark", "rye, yeast", "sap, oak", "nets, cod, bait", "tea, rye", "elm, fir"]),
        (
            "category",
            "|",
            ["Customer Service", "Billing Issue", "Login Issue", "Arts and Crafts", "Spam"] * 2,
        ),
        ("label", "|", ["Level 1", "Level 2", "Level 3"] * 2),
    ],
)
def test_plain_cells_are_read_without_a_question(name, joint, cells, source, notes):
    assert labels(source(table(*cells, name=name))) == [cell.split(joint) for cell in cells]
    assert not [record for record in notes.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("role", ["label_column", "target_column"])
@pytest.mark.parametrize("word", ["Total", "Grand total", "Summe"])
def test_a_closing_row_of_totals_is_no_record(word, role, source, notes):
    lines = [["topic", "text", "hours"], ["trees", OAK, 2], ["bread", RYE, 3], ["fish", COD, 1]]
    options = {role: "topic", "field_column": "hours"}
    assert rows(source(sheet(*lines, [word, "", 6]), **options)) == rows(source(sheet(*lines), **options))
    (warning,) = (record.getMessage() for record in notes.records if record.levelno >= logging.WARNING)
    assert "a row of totals" in warning
    assert len(rows(source(sheet(*lines, ["fish", "", 6]), **options))) == 4


@pytest.mark.parametrize("options", [{}, {"group_column": "hours"}])
def test_a_row_of_totals_goes_to_no_part(options, write, tmp_path):
    lines = [[("trees", "bread")[n % 2], f"{OAK} {n}", n] for n in range(12)]
    path = write("a.csv", sheet(["label", "text", "hours"], *lines, ["Total", "", 66]))
    parts = mlnb.split(path, tmp_path, **options)
    copied = [line for part in parts for line in part.read_text().splitlines()[1:]]
    assert sorted(copied) == sorted(sheet(*lines).splitlines())


SURVEY = [[f"R{n}", f"2024-03-0{n + 1}", f"{OAK} {n}", ("trees", "bread")[n % 2]] for n in range(6)]


@pytest.mark.parametrize(
    "headers",
    [
        [["Respondent", "Start date", "What do you do?", "Themes"]],
        [["", "", "Open-Ended Response", "Response"]],
        [["Respondent", "Start date", "What do you do?", "Themes"], ["code", "date", "string", "choice"]],
    ],
)
def test_further_header_rows_are_told_by_the_numbers_below(headers, source):
    content = sheet(["who", "when", "Q2", "Q3"], *headers, *SURVEY)
    assert rows(source(content, text_column="Q2", label_column="Q3")) == [(r[2], [r[3]]) for r in SURVEY]


@pytest.mark.parametrize("first", [["R9", "unknown", COD, "fish"], ["", "", COD, "trees"]])
def test_a_first_record_with_gaps_is_no_header(first, source):
    assert rows(source(sheet(["who", "when", "text", "label"], first, *SURVEY)))[0] == (COD, first[3:])


@pytest.mark.parametrize("values", [[101.0, 102.0], [True, False]])
def test_a_model_takes_typed_labels_from_a_frame_and_its_file_alike(values, corpus):
    frame = pd.DataFrame({"text": [OAK, RYE], "label": values})
    sources = frame, corpus("a.csv", frame.to_csv(index=False))
    for first, second in (sources, sources[::-1]):
        model = mlnb.train(first)
        assert mlnb.evaluate(model, second)["micro_f1"] == 1
        assert model.update(second).labels == model.labels


def test_notations_that_end_in_zero_are_no_question(corpus):
    content = sheet(["text", "label"], [OAK, "33.0"], [RYE, "33.10"], [COD, "33.1"])
    assert [own for _, own in rows(corpus("a.csv", content))] == [["33.0"], ["33.10"], ["33.1"]]


def scored(shape, high, low):
    lines = []
    for text, scores in ((OAK, [high, low]), (RYE, [low, high])):
        pairs = dict(zip(["trees", "bread"], scores, strict=True))
        row = {
            "map": {"labels": pairs},
            "objects": {"labels": [{"label": label, "score": score} for label, score in pairs.items()]},
            "lists": {"labels": list(pairs), "scores": scores},
            "ranking": {"id": text[0], "labels": list(pairs), "scores": scores},
        }[shape]
        lines.append(json.dumps(row | {"text": text}))
    return "\n".join(lines)


@pytest.mark.parametrize("shape", ["map", "objects", "lists", "ranking"])
def test_scores_in_any_shape_and_scale(shape, corpus):
    right = [(OAK, ["trees"]), (RYE, ["bread"])]
    for high, low in ((0.85, 0.03), ("85%", "3 %"), (85, 0)):
        assert rows(corpus("a.jsonl", scored(shape, high, low))) == right
    content = scored(shape, 85, 1)
    with pytest.raises(DataError, match=r"line 1: the score 85 may be a percentage.*'labels\.>=50'"):
        rows(corpus("a.jsonl", content))
    assert rows(corpus("a.jsonl", content, label_column="labels.>=50")) == right
    assert rows(corpus("a.jsonl", content, label_column="labels.>=0.5"))[0] == (OAK, ["trees", "bread"])


def test_own_predictions_keep_their_unlikely_labels(corpus):
    lines = [
        {"id": "1", "labels": ["trees", "parks"], "scores": [0.9, 0.3], "text": OAK},
        {"id": "2", "labels": ["bread"], "scores": [0.4], "text": RYE},
    ]
    content = "\n".join(map(json.dumps, lines))
    assert rows(corpus("a.jsonl", content)) == [(OAK, ["trees", "parks"]), (RYE, ["bread"])]
    assert rows(corpus("a.jsonl", content, label_column="labels.>=0.35")) == [
        (OAK, ["trees"]),
        (RYE, ["bread"]),
    ]


def test_other_rankings_with_low_scores_are_a_question(corpus):
    lines = [
        {"text": OAK, "tags": ["trees", "parks"], "confidence": [0.9, 0.3]},
        {"text": RYE, "tags": ["bread"], "confidence": [0.6]},
    ]
    content = "\n".join(map(json.dumps, lines))
    likely, every = answers_to(corpus("a.jsonl", content))
    assert rows(corpus("a.jsonl", content, **likely)) == [(OAK, ["trees"]), (RYE, ["bread"])]
    assert rows(corpus("a.jsonl", content, **every)) == [(OAK, ["trees", "parks"]), (RYE, ["bread"])]
    model = mlnb.train(corpus("a.jsonl", content, **likely), preset="fast")
    assert sorted(model.update(corpus("b.jsonl", content.replace("bread", "rye"))).labels) == [
        "bread",
        "rye",
        "trees",
    ]


def test_forgetting_an_id_as_a_float_is_an_error():
    model = mlnb.train(pd.DataFrame({"id": [101, 102, 103], "text": [OAK, RYE, COD], "label": list("abc")}))
    with pytest.raises(DataError, match=r"the id '101\.0', but one has '101'"):
        model.update(forget=["102", "101.0"])


def test_a_model_remembers_that_cells_are_whole(corpus):
    content = table(*["Old Trees", "Rye Bread"] * 2, name="category")
    model = mlnb.train(corpus("a.csv", content), preset="fast")
    updated = model.update(corpus("b.csv", table("Sea Fish", name="category")))
    assert sorted(updated.labels) == ["Old Trees", "Rye Bread", "Sea Fish"]


def test_a_shorter_note_beside_the_text_is_no_question(source):
    content = sheet(["text", "note", "tags"], [OAK, "seen by me", "trees"], [RYE, "not so sure", "bread"])
    assert rows(source(content)) == [(OAK, ["trees"]), (RYE, ["bread"])]


def test_several_questions_in_one_list(corpus):
    def form(**answers):
        return {"text": OAK, "form": [{"asked": key, "said": value} for key, value in answers.items()]}

    content = json.dumps([form(Topic="trees", Mood="glad"), form(Topic="bread", Mood="sad")])
    each, one, pooled = answers_to(corpus("a.json", content, label_column="form.said"))
    assert labels(corpus("a.json", content, **each))[0] == [
        "form.asked:Topic.said=trees",
        "form.asked:Mood.said=glad",
    ]
    assert labels(corpus("a.json", content, **one)) == [["trees"], ["bread"]]
    assert labels(corpus("a.json", content, label_column="form.said", **pooled))[0] == ["trees", "glad"]
    annotators = json.dumps([form(ann="trees", bob="trees"), form(ann="bread", bob="bread")])
    assert labels(corpus("a.json", annotators, label_column="form.said"))[0] == ["trees", "trees"]


@pytest.mark.parametrize("key", ["score", "probability", "p"])
@pytest.mark.parametrize("name", ["label", "uri"])
def test_a_scored_label_counts_from_a_half(key, name, corpus):
    content = records([{name: "oak", key: 0.5}, {name: "elm", key: 1e-9}, {name: "fir", key: 0.49}])
    for column in ("labels", f"labels.{name}"):
        assert labels(corpus("a.jsonl", content, label_column=column)) == [["oak"]]


def test_a_score_may_be_a_string(corpus):
    content = records([{"name": "oak", "score": "0.9"}, {"name": "elm", "score": "0.1"}])
    assert labels(corpus("a.jsonl", content)) == [["oak"]]


@pytest.mark.parametrize("mark", [">", "/", "»", "→", "::"])
def test_commas_within_paths_are_asked_about(mark, corpus):
    content = table(f"Food, Drink {mark} Tea", f"Toys, Games {mark} Dice", f"Home {mark} Pots")
    assert answers_to(corpus("a.csv", content))[0] == {"label_separator": "none"}


def test_tabs_between_labels(corpus):
    uris = f"{OAK}\t<u:1>\t<u:2>\t<u:3>\n{RYE}\t<u:2>\t<u:4>\n{COD}\t<u:1> <u:5>\n"
    assert labels(corpus("a.tsv", uris)) == [["u:1", "u:2", "u:3"], ["u:2", "u:4"], ["u:1", "u:5"]]
    words = f"{OAK}\told oak\ttrees\n{RYE}\trye\tbread\n"
    assert {"label_separator": "tab"} in answers_to(corpus("a.tsv", words))
    assert labels(corpus("a.tsv", words, label_separator="tab")) == [["old oak", "trees"], ["rye", "bread"]]


def test_fasttext_as_a_csv_writer_quotes_it(write):
    content = sheet(['__label__a __label__b An oak, "old"'], ["Rye, baked __label__c"], ["__label__a Elm"])
    assert rows(write("a.txt", content)) == [
        ('An oak, "old"', ["a", "b"]),
        ("Rye, baked", ["c"]),
        ("Elm", ["a"]),
    ]
    with pytest.raises(DataError, match="line 1: a quote"):
        rows(write("a.txt", sheet(["__label__a An oak\nand an elm"], ["__label__b Rye"])))


def test_a_datasets_column_is_read_by_its_names():
    class Column(list):
        source = SimpleNamespace(features={"label": SimpleNamespace(names=["Old trees", "Bread"])})
        column_name = "label"

    assert labels([OAK, RYE, COD], Column([0, 1, -1])) == [["Old trees"], ["Bread"], []]
    Column.source.features["label"] = SimpleNamespace(feature=Column.source.features["label"])
    assert labels([OAK, RYE], Column([[1, 0], []])) == [["Bread", "Old trees"], []]


def test_a_model_remembers_the_answers(write, tmp_path):
    content = sheet(["text", "tags"], [OAK, "Trees"], [OAK, "trees."], [RYE, "bread"], [COD, "NA"])
    path, flags = write("a.csv", content), ["--label-spelling", "join", "--empty-label", "NA"]
    command = ["train", str(path), "-o", str(tmp_path / "m"), "--preset", "fast", "--unlabelled", "skip"]
    assert run(command) != 0
    assert run([*command, *flags]) == 0
    model = mlnb.load(tmp_path / "m").update(write("b.csv", content.replace("bread", "BREAD")))
    assert sorted(model.update([COD], [["Bread"]]).labels) == ["bread", "trees"]
    assert mlnb.evaluate(model, [OAK, RYE], ["TREES", "Bread"])["micro_f1"] == 1


def test_joined_labels_keep_their_names(corpus):
    source = corpus("a.csv", sheet(["text", "tags"], [OAK, "Trees"], [RYE, "trees"]), label_spelling="join")
    with pytest.raises(mlnb.UsageError, match=r"'Trees'.*'trees'"):
        mlnb.train(source, label_names={"Trees": "Woody plants"}, preset="fast")


def test_a_model_remembers_its_mark(corpus):
    model = mlnb.train(corpus("a.csv", columns("Ticked Unticked", "Unticked Ticked"), **BOTH), preset="fast")
    assert sorted(model.update(corpus("b.csv", columns("Ticked Unticked"))).labels) == ["a", "b"]


def test_one_label_teaches_nothing(notes):
    texts = [f"{OAK} number{number}" for number in range(200)]
    model = mlnb.train(texts, ["trees"] * 200, precision=0.9)
    assert "teaches nothing" in notes.text
    assert "expect precision" not in notes.text
    assert model.describe()["validation"] is None
