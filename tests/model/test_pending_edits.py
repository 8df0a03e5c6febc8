"""Saving, loading, pickling and slimming a model whose edits are patched in, and what is erased first."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from corpora import corpus, pending, rebuilt, shared_model
from model.same_counts import answers, counts_of

import mlnb

TEXTS, LABELS = corpus(600)
NEW_TEXTS, NEW_LABELS = corpus(12, seed=7)
QUERIES = [*corpus(60, seed=2)[0], *TEXTS[:8], "herons waded", "a heorn", "wading birds", "lonely", ""]
SECRET = {"id": "patient-4711", "text": "Xylophonist Quagmires w1 w2 w3", "labels": ["L000", "confidential"]}
TRACES = b"xylophon", b"quagmir", b"confidential"


def table(*rows):
    return pa.Table.from_pylist(list(rows))


def reloaded(model, path, **options):
    model.save(path, force=True)
    return mlnb.load(path, **options)


def explanations(model, queries):
    """Without the snippets, which a slim model lacks."""
    found = [model.explain(query, top_k=3) for query in queries]
    return found, [
        [(why.label, why.score, why.name, why.words, why.matched_name, [near.id for near in why.neighbours])]
        for each in found
        for why in each
    ]


def check_copies(model, path, queries, explained):
    expected, (whole, without_snippets) = answers(model, queries), explanations(model, explained)
    assert pending(model)
    for copy in reloaded(model, path), mlnb.load(path, mmap=True), pickle.loads(pickle.dumps(model)):
        assert copy.labels == model.labels
        assert copy.describe() == model.describe()
        assert answers(copy, queries) == expected
        assert explanations(copy, explained)[0] == whole
    for slim in model.slim(), mlnb.load(path).slim(), reloaded(model.slim(), path.with_suffix(".slim")):
        assert slim.labels == model.labels
        assert answers(slim, queries) == expected
        assert explanations(slim, explained)[1] == without_snippets


def edits(can_correct):
    """New words and labels; and then a label that loses its only document, and gets another."""
    yield {"documents": NEW_TEXTS[:6], "labels": NEW_LABELS[:6]}
    yield {"documents": ["heron wading w1"], "labels": [["Aves"]], "label_names": {"Aves": "Wading birds"}}
    yield {"documents": ["pike w20 w21"], "labels": [["L0035", "L003"]]}
    if can_correct:
        yield {"documents": ["lonely w3", TEXTS[3]], "labels": [["L001"], ["L011", "Aves"]], "replace": True}
        yield {"documents": [TEXTS[4], "pike w20 w21"], "labels": [[], ["L003"]], "replace": True}
        yield {"documents": [TEXTS[3]], "labels": [["alone"]], "replace": True}


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "paper"},
        {"preset": "fast"},
        {"preset": "accurate"},
        {"preset": "best"},
        {"stem": "english", "hierarchy": [("L000", "L001"), ("L000", "Aves")], "calibrate": False},
    ],
    ids=lambda settings: settings.get("preset", "stemmed"),
)
def test_no_copy_changes_an_answer_or_an_explanation_or_a_later_edit(settings, tmp_path):
    path = tmp_path / "model.mlnb"
    model = saved = mlnb.train([*TEXTS, "lonely w3"], [*LABELS, ["alone"]], threads=1, **settings)
    for edit in edits(model.settings.keeps_documents):
        model, saved = model.update(**edit), reloaded(saved, path).update(**edit)
        check_copies(model, path, QUERIES, [*QUERIES[-5:], TEXTS[3], QUERIES[0]])
        assert answers(saved, QUERIES) == answers(model, QUERIES)
    assert counts_of(saved) == counts_of(model)
    assert answers(rebuilt(saved), QUERIES) == answers(rebuilt(model), QUERIES)


@pytest.mark.parametrize("preset", ["paper", "fast", "accurate"])
def test_no_copy_changes_an_answer_to_numbered_features(preset, tmp_path):
    matrix = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.15, (320, 70)).astype(np.float32))
    labels = [[f"L{row % 5}"] for row in range(300)]
    model = mlnb.train(matrix[:300, :60], labels, preset=preset, threads=1)
    model = model.update(matrix[300:303], [["L1"], ["A"], ["L2", "A"]])
    if preset == "accurate":
        model = model.update(matrix[[301]], [["other"]], replace=True)
    check_copies(model, tmp_path / "model.mlnb", matrix[280:], [matrix[[row]] for row in (0, 301, 310)])


@pytest.mark.parametrize("preset", ["paper", "fast", "accurate"])
def test_describing_and_saving_do_not_rebuild(preset, tmp_path):
    before = shared_model(preset).describe()
    model = shared_model(preset).update(["heron egret"], [["bird"]])
    for described in model.describe(), reloaded(model, tmp_path / "model.mlnb").describe(), model.describe():
        assert [described[key] for key in ("pending", "documents", "labels")] == [1, 601, 13]
        assert described["counts"] == before["counts"] < rebuilt(model).describe()["counts"]


def test_describing_does_not_rebuild_after_a_forget():
    described = shared_model("accurate").update(forget=["7"]).describe()
    assert (described["pending"], described["documents"]) == (1, 599)


@pytest.mark.parametrize("stem", ["", "english"])
@pytest.mark.parametrize("comes", ["in training", "later", "later and saved"])
@pytest.mark.parametrize(
    ("edit", "traces"),
    [
        ({"forget": [SECRET["id"]]}, [*TRACES, b"patient-4711"]),
        ({"documents": table(SECRET | {"text": "w1 w2", "labels": ["L000"]}), "replace": True}, TRACES),
    ],
    ids=["forgotten", "rewritten"],
)
def test_no_copy_has_a_trace_of_a_text_that_is_gone(edit, traces, comes, stem, tmp_path):
    path = tmp_path / "model.mlnb"
    rows = [{"id": f"d{row}", "text": TEXTS[row], "labels": LABELS[row]} for row in range(100)]
    model = mlnb.train(table(*rows, *[SECRET] * (comes == "in training")), stem=stem, calibrate=False)
    model = model if comes == "in training" else model.update(table(SECRET), replace=True)
    model.save(path)
    assert all(trace in path.read_bytes().lower() for trace in traces)
    # A later edit must not make the model lose sight of what it has to erase.
    model = (model if comes == "later" else mlnb.load(path)).update(**edit)
    model = model.update(TEXTS[:1], [["L001"]], replace=True)
    assert pending(model)
    model.save(path)
    for content in path.read_bytes(), pickle.dumps(model), pickle.dumps(model.slim()):
        assert [trace for trace in traces if trace in content.lower()] == []
    assert [each.name for each in tmp_path.iterdir()] == [path.name]
    assert answers(mlnb.load(path), QUERIES) == answers(model.slim(), QUERIES)


@pytest.mark.parametrize("preset", ["paper", "fast", "accurate"])
def test_a_rebuild_comes_once_a_tenth_of_the_documents_are_pending(preset):
    texts, labels = corpus(61, seed=7)
    model = shared_model(preset).update(texts[:60], labels[:60])
    assert (pending(model), pending(model.update(texts[60:], labels[60:]))) == (60, 0)


def test_a_rebuild_comes_once_a_label_has_doubled_or_halved():
    texts = [f"{text} heron" for text in NEW_TEXTS]
    model = mlnb.train([*texts[:4], *TEXTS], [*[["bird"]] * 4, *LABELS], calibrate=False, mass_smoothing=0)
    assert [pending(model.update(texts[4:end], [["bird"]] * (end - 4))) for end in (5, 12)] == [1, 0]
    assert [pending(model.update(forget=ids)) for ids in (["1"], ["1", "2", "3"])] == [1, 0]


@pytest.mark.parametrize(
    "edit",
    [
        {"drop_labels": ["L001"]},
        {"merge_labels": {"L001": "L002"}},
        {"label_names": {"L001": "Larks"}},
        {"hierarchy": [("L000", "L001")]},
        {"dev": (TEXTS, LABELS)},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_what_cannot_be_patched_rebuilds(edit):
    described = shared_model("fast").update(["heron egret"], [["bird"]]).update(**edit).describe()
    assert (described["pending"], described["documents"]) == (0, 601)
