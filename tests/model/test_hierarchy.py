"""Answers that hold their labels' ancestors, and broader answers."""

import csv
import json
import pickle
import random

import pytest

import mlnb
from mlnb import UsageError
from mlnb.cli.app import run

# The words of two siblings are mostly the same.
WORDS = {
    "oak": "bark leaf trunk acorn",
    "elm": "bark leaf trunk samara",
    "rose": "petal bloom scent thorn",
    "lily": "petal bloom scent bulb",
    "pike": "fin gill scale ambush",
    "cod": "fin gill scale liver",
}
PARENTS = {"oak": "tree", "elm": "tree", "rose": "flower", "lily": "flower", "pike": "fish", "cod": "fish"}
ABOVE = [("plant", "tree"), ("plant", "flower"), ("life", "plant"), ("life", "fish")]
EDGES = [*ABOVE, *((parent, label) for label, parent in PARENTS.items())]
NOISE = [word for words in WORDS.values() for word in words.split()[:3]]
SINGLE = {"threads": 1, "hierarchy": EDGES}
KINDS = pytest.mark.parametrize(
    "kind", [{}, {"preset": "fast"}, {"ranker": False}], ids=["accurate", "fast", "decoder"]
)


def ancestors(label, edges=EDGES):
    return {node for parent, child in edges if child == label for node in {parent, *ancestors(parent, edges)}}


def corpus(count, seed, labels_of=lambda label: [label], noise=1):
    """Siblings have the same texts, but for their own words, so that the others favour neither."""
    draw, texts, labels = random.Random(seed), [], []
    for first in draw.choices([0, 2, 4], k=count // 2):
        places, others = draw.sample(range(4), 2), draw.sample(NOISE, noise)
        for leaf in list(WORDS)[first : first + 2]:
            own = [WORDS[leaf].split()[place] for place in places]
            texts.append(" ".join([*own, *others, f"n{seed}x{len(texts) // 2}"]))
            labels.append(labels_of(leaf))
    return texts, labels


def copies(model, folder):
    model.save(folder / "model.mlnb")
    return mlnb.load(folder / "model.mlnb"), model.slim(), pickle.loads(pickle.dumps(model))


# `plant` and `life` are nobody's label, and a pike is also a `hunter`.
NESTED_EDGES = [*EDGES, ("hunter", "pike"), ("green", "plant")]
UNSURE = corpus(60, 9, noise=4)[0]


def with_ancestors(label):
    return [label, *sorted(ancestors(label, NESTED_EDGES) - {"plant", "life"})]


def nested_model(**options):
    texts, labels = corpus(150, 1, with_ancestors)
    rows = [{"id": f"r{row}", "text": text, "labels": labels[row]} for row, text in enumerate(texts)]
    return mlnb.train(rows, hierarchy=NESTED_EDGES, threads=1, **options)


def orphans(model, **options):
    """The labels that come without an ancestor, or before it."""
    return [
        label
        for each in model.predict(UNSURE, threads=1, **options)
        for rank, label in enumerate(each.labels)
        if not set(with_ancestors(label)) <= set(each.labels[: rank + 1])
    ]


@pytest.fixture(scope="module")
def nested():
    return nested_model()


@KINDS
def test_answers_hold_their_ancestors_if_the_training_sets_do(tmp_path, nested, kind):
    model = nested_model(**kind) if kind else nested
    calls = {}, {"top_k": 1}, {"top_k": 4}, {"threshold": 0.2}, {"max_labels": 2}, {"min_labels": 5}
    for options in (*calls, {"exclude": ["elm"], "top_k": 3}, {"shortlist": 1, "top_k": 9}):
        assert not orphans(model, **options)
    assert not orphans(model.update(precision=0.7))
    for each in model.predict(UNSURE, top_k=20):
        assert each.scores == sorted(each.scores, reverse=True)
        assert not {"plant", "life"} & set(each.labels)
    for each in copies(model, tmp_path):
        assert each.predict(UNSURE) == model.predict(UNSURE)
    assert orphans(nested_model(follow_hierarchy=False, **kind), top_k=4)


def test_the_paper_does_not_follow_the_hierarchy():
    texts, labels = corpus(150, 1, with_ancestors)
    models = [mlnb.train(texts, labels, preset="paper", hierarchy=each) for each in (NESTED_EDGES, None)]
    assert models[0].predict(UNSURE, top_k=4) == models[1].predict(UNSURE, top_k=4)


def test_only_has_the_last_word(nested):
    assert nested.predict(["acorn bark"], only=["oak", "cod"], top_k=1)[0].labels == ["oak"]
    assert nested.predict(["acorn bark"], only=["tree"], top_k=2)[0].labels == ["tree", "oak"]


def test_an_ancestor_that_was_no_candidate_has_the_reasons_of_its_child():
    model = nested_model(ranker=False, calibrate=False)
    reasons = {each.label: each for each in model.explain("acorn", shortlist=1)}
    assert list(reasons) == ["green", "tree", "oak"]
    assert all(each.words[0].word == "acorn" and not each.broadened_from for each in reasons.values())


def test_updates_end_and_restore_the_rule(tmp_path, nested, caplog):
    lone = [{"id": "lone", "text": "acorn trunk cup", "labels": ["oak"]}]
    slips = [{"text": f"acorn {row}", "labels": ["oak"]} for row in range(nested.state.closure.nested // 100)]
    slipped = nested.update(slips)
    assert slips
    assert not orphans(slipped, top_k=4)
    assert "without its parent" not in caplog.text
    corrected = slipped.update(lone, replace=True)
    assert f"{len(slips) + 1} of the documents now have a label without its parent" in caplog.text
    assert corrected.predict(lone)[0].labels == ["oak"]
    for broken in corrected, copies(corrected, tmp_path)[0]:
        assert orphans(broken, top_k=4)
        assert not orphans(broken.update(forget=["lone"]), top_k=4)
        assert not orphans(
            broken.update([lone[0] | {"labels": with_ancestors("oak")}], replace=True), top_k=4
        )

    # Once `plant` is a label, all the earlier trees and flowers lack it.
    planted = nested.update([{"id": "p", "text": "moss", "labels": ["plant", "green"]}])
    assert planted.describe()["pending"] == 1
    assert orphans(planted, top_k=4)
    assert not orphans(planted.update(forget=["p"]), top_k=4)
    assert not orphans(planted.update(drop_labels=["plant"]), top_k=4)
    assert not orphans(mlnb.merge([nested, nested_model(follow_hierarchy=False)]), top_k=4)


def test_a_hierarchy_that_comes_later_is_followed():
    model = mlnb.train(*corpus(150, 1, with_ancestors), ranker=False)
    assert orphans(model, top_k=4)
    assert not orphans(model.update(hierarchy=NESTED_EDGES), top_k=4)


def test_leaves_alone_bring_no_ancestor_that_only_has_a_name():
    model = mlnb.train(*corpus(60, 1), label_names={"tree": "Trees"}, **SINGLE)
    assert model.predict(["acorn bark"])[0].labels == ["oak"]


DEV = corpus(200, 2)


@pytest.fixture(scope="module")
def broad():
    return mlnb.train(*corpus(240, 1), dev=DEV, broaden=True, precision=0.9, **SINGLE)


def test_an_unsure_text_gets_the_deepest_node_that_passes(tmp_path, broad):
    texts = ["acorn bark", "bark leaf trunk", "xyzzy"]
    for model in broad, *copies(broad, tmp_path):
        narrow, broader, nothing = model.predict(texts, threshold=0.8)
        assert (narrow.labels, narrow.broadened_from) == (["oak"], [""])
        assert (broader.labels, nothing.labels) == (["tree"], [])
        assert broader.broadened_from in (["oak"], ["elm"])
        assert broader.scores[0] >= 0.8
    assert copies(broad, tmp_path)[0].state.validation == broad.state.validation
    # The root is over every label, and says nothing.
    assert set(broad.labels) == {*WORDS, "tree", "flower", "fish", "plant"}
    predictions = broad.predict(texts, threshold=0.8)
    assert predictions.to_sparse().toarray()[1].argmax() == broad.labels.index("tree")
    assert predictions[1:].to_pandas()["broadened_from"].tolist() == [broader.broadened_from, []]
    assert broad.predict(texts[1:2], top_k=2)[0].broadened_from == ["", ""]
    (why,) = broad.explain(texts[1], threshold=0.8)
    assert {each.label for each in why.broadened_from} == {"oak", "elm"}
    assert sum(each.score for each in why.broadened_from) == pytest.approx(why.score, abs=1e-5)
    assert {each.word for each in why.words} >= {"bark", "leaf"}


def test_only_exclude_and_dropped_labels_bind_broader_answers(broad):
    def labels(model, **options):
        return model.predict(["bark leaf trunk"], threshold=0.8, **options)[0].labels

    assert labels(broad, only=["plant"]) == labels(broad, exclude=["fish"]) == ["tree"]
    assert labels(broad, only=["oak", "elm"]) == labels(broad, exclude=["tree"]) == []
    taught = broad.update([{"id": "t", "text": "wood", "labels": ["tree"]}])
    assert labels(taught) == labels(taught.update(forget=["t"])) == ["tree"]
    assert labels(taught.update(drop_labels=["tree"])) == ["plant"]


def test_a_text_that_was_corrected_to_no_label_is_not_broadened(broad):
    model = broad.update(["bark leaf trunk"], [[]], replace=True)
    assert model.predict(["bark leaf trunk"], threshold=0.0011)[0].labels == []


@KINDS
def test_the_threshold_and_evaluate_count_broader_answers_alike(broad, kind):
    model = broad
    if kind:
        model = mlnb.train(*corpus(240, 1), dev=DEV, broaden=True, precision=0.9, **kind, **SINGLE)
    rows = [
        (label, origin, label in {truth[0], *ancestors(truth[0])})
        for each, truth in zip(model.predict(DEV[0]), DEV[1], strict=True)
        for label, origin in zip(each.labels, each.broadened_from, strict=True)
    ]
    precision, scores = sum(row[2] for row in rows) / len(rows), mlnb.evaluate(model, *DEV)
    assert precision >= 0.9
    assert scores["micro_precision"] == pytest.approx(precision)
    assert scores["broadened_answers"] == sum(bool(origin) for _, origin, _ in rows) > 20
    assert (scores["labels"], scores["unseen_labels"]) == (6, 0)
    if model.settings.ranker:
        expected = model.describe()["validation"]
        assert expected["micro_precision"] == pytest.approx(precision, abs=1e-4)
        assert expected["answered"] == pytest.approx(scores["answered_share"], abs=1e-4)


def test_the_report_counts_broader_answers_at_every_threshold(tmp_path, broad):
    from mlnb.evaluation.examiner import Run
    from mlnb.io.batches import batches

    examined = Run(broad, None, (0.55, 1.5), {}, diagnose=True)
    examined.add(batches(*DEV, purpose="evaluate"))
    curve = examined.diagnosis.thresholds.curve()
    for threshold in 0.6, 0.9:
        scores, at = mlnb.evaluate(broad, *DEV, threshold=threshold), curve.thresholds.searchsorted(threshold)
        expected = [scores[name] for name in ("micro_precision", "micro_recall", "answered_share")]
        assert [column[at] for column in curve[1:]] == pytest.approx(expected)
    other = mlnb.train(*corpus(30, 1), preset="paper")
    scores = mlnb.evaluate(broad, *DEV, against=other, per_label=True, report=tmp_path / "report.html")
    assert f"{scores['broadened_answers']} answers were broadened" in (tmp_path / "report.html").read_text()


def as_path(label):
    return [f"{'animal' if PARENTS[label] == 'fish' else 'plant'} > {PARENTS[label]} > {label}"]


def test_paths_are_broadened_and_a_new_leaf_is_under_its_node():
    texts, labels = corpus(120, 2, as_path)
    dev = (
        texts,
        [
            ["plant > tree > ash"] if "acorn" not in text and own == as_path("oak") else own
            for text, own in zip(texts, labels, strict=True)
        ],
    )
    model = mlnb.train(*corpus(150, 1, as_path), dev=dev, label_path=">", broaden=True, threshold=0.8)
    (found,) = model.predict(["bark leaf trunk"])
    assert (found.labels, found.names) == (["plant > tree"], ["tree"])
    scores = mlnb.evaluate(model, *dev)
    assert scores["broadened_precision"] > 0.9
    assert model.describe()["validation"]["micro_precision"] == pytest.approx(
        scores["micro_precision"], abs=1e-4
    )


def test_each_target_is_broadened_within_its_own_values():
    texts, labels = corpus(120, 1, as_path)
    rows = [
        {"text": f"{text} {size}", "kind": own[0], "size": size}
        for text, own, size in zip(texts, labels, ["big", "big", "small", "small"] * 30, strict=True)
    ]
    model = mlnb.train(rows, target_column=["kind", "size"], label_path=">", broaden=True, threshold=0.8)
    (found,) = model.predict(["bark leaf trunk big"]).to_arrow().to_pylist()
    assert (found["kind"], found["size"]) == ("plant > tree", "big")
    origins = dict(zip(found["labels"], found["broadened_from"], strict=True))
    assert origins["size=big"] == ""
    assert origins["kind=plant > tree"].startswith("kind=plant > tree > ")
    assert model.predict(["bark leaf trunk big"], exclude=["kind"])[0].labels == ["size=big"]
    row = {"text": "bark leaf trunk big", "kind": as_path("oak")[0], "size": "big"}
    assert mlnb.evaluate(model, [row, row | {"kind": ""}], per_label=True)["all_targets_right"] == 1


def test_the_command_shows_a_concept_with_its_name_notation_and_origin(tmp_path, capfd):
    parents = {child: f"; skos:broader c:{parent}" for parent, child in EDGES}
    concepts = [
        f'c:{node} a skos:Concept; skos:prefLabel "The {node}s"@en; skos:notation "{node.upper()}"'
        f" {parents.get(node, '')} ."
        for node in ["life", *parents]
    ]
    prefixes = ["@prefix skos: <http://www.w3.org/2004/02/skos/core#> .", "@prefix c: <urn:c:> ."]
    (vocabulary := tmp_path / "life.ttl").write_text("\n".join(prefixes + concepts))
    lines = (f"{text}\t<urn:c:{own[0]}>" for text, own in zip(*corpus(150, 1), strict=True))
    (train := tmp_path / "train.tsv").write_text("\n".join(lines))
    model, flags = str(tmp_path / "life.mlnb"), ["--vocabulary", str(vocabulary), "--threshold", "0.8"]
    assert not run(["train", str(train), "-o", model, "--broaden", *flags])

    def output(*flags):
        capfd.readouterr()
        assert not run(["predict", model, "--text", "bark leaf trunk", "--text", "acorn bark", *flags])
        return capfd.readouterr().out

    broader, narrow = map(json.loads, output("--to", "jsonl", "--explain").splitlines())
    assert [broader[key] for key in ("labels", "names", "notations")] == [
        ["urn:c:tree"],
        ["The trees"],
        ["TREE"],
    ]
    assert broader["broadened_from"] == [broader["explanations"][0]["broadened_from"][0]["label"]]
    assert narrow["broadened_from"] == [""]
    cells = [row["broadened_from"] for row in csv.DictReader(output("--to", "csv").splitlines())]
    assert cells == [*broader["broadened_from"], ""]
    assert "broadened from The " in output("--to", "table", "--explain")


def test_without_a_threshold_a_broader_node_takes_the_place_of_a_guess():
    texts = [f"{word} {'fin' if word[0] == 'f' else 'bark'}" for word in ("fa", "fb", "fc", "ta", "tb", "tc")]
    labels = [[f"{text[0]}/{text[:2]}"] for text in texts]
    model = mlnb.train(texts, labels, label_path="/", broaden=True, preset="paper")
    assert [each.labels for each in model.predict(["fin", "fa fin"], max_labels=1, label_weight=0.9)] == [
        ["f"],
        ["f/fa"],
    ]
    assert model.predict(["fin"], min_labels=2)[0].broadened_from == ["", ""]


def test_scikit_learn_has_the_broader_nodes_among_its_classes():
    from mlnb.sklearn import MLNBClassifier

    texts, labels = corpus(120, 1)
    classifier = MLNBClassifier(hierarchy=EDGES, broaden=True, settings={"threshold": 0.8})
    classifier.fit(texts, [own[0] for own in labels]).partial_fit(["thorn"], ["rose"])
    assert classifier.predict(["acorn bark", "bark leaf trunk"]).tolist() == ["oak", "tree"]
    assert "tree" in classifier.classes_
    with pytest.raises(UsageError, match="'9', which is no class"):
        MLNBClassifier(hierarchy=[("9", "0"), ("9", "1")], broaden=True).fit(texts[:3], [0, 1, 2])


def test_tuning_judges_the_labels_themselves():
    options = {"dev": DEV, "trials": 1, "ranker": False, "threshold": 0.8, **SINGLE}
    tunings = [mlnb.tune(*corpus(60, 1), broaden=each, **options) for each in (True, False)]
    assert tunings[0].settings.broaden
    assert tunings[0].score == tunings[1].score


@pytest.mark.parametrize("options", [{}, {"label_path": ">"}])
def test_broadening_needs_a_hierarchy(options):
    with pytest.raises(UsageError, match="--broaden needs a hierarchy"):
        mlnb.train(*corpus(10, 1), broaden=True, **options)


def test_a_lone_root_is_no_use_for_broadening(caplog):
    mlnb.train(*corpus(30, 1), broaden=True, hierarchy=[("life", label) for label in WORDS], preset="paper")
    assert "no answer can be broadened" in caplog.text
