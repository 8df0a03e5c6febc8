import re

import pytest
from corpora import corpus

import mlnb

TEST = corpus(100, labels=30, seed=1)


@pytest.fixture(scope="module")
def model():
    return mlnb.train(*corpus(300, labels=30))


@pytest.fixture
def report(tmp_path):
    def page(*arguments, **options):
        mlnb.evaluate(*arguments, report=tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return page


def test_it_stands_alone_and_escapes_labels_and_texts(report):
    model = mlnb.train(["oak", "cod"], [["a"], ["<c>&"]], preset="fast", label_names={"a": "<script>Oak"})
    page = report(
        model, ["oak", "<i>oak", "cod"], [["a"], ["<c>&"], ["<c>&"]], against=model, exclude=["<u>"]
    )
    assert '&lt;c&gt;&amp;</td><td class="text">&lt;script&gt;Oak (a)</td><td>1</td>' in page
    assert "&lt;i&gt;oak" in page
    assert page.count("src=") == page.count('src="data:image/svg+xml;base64,') == 3
    assert page.count("<script") == 1
    assert not any(text in page for text in ("<c>", "<i>", "<u>", "href", "http:", "https:"))


def test_no_answers_at_all(model, report):
    assert "Found 0 of 1" in report(model, ["zzqx"], [["a"]], threshold=1)


def test_it_names_its_files_and_options(model, report, tmp_path):
    (tmp_path / "test.csv").write_text(f"a,b\n{TEST[0][0]},x\n")
    documents = mlnb.read(tmp_path / "test.csv", text_column="a", label_column="b")
    page = report(model, documents, top_k=2, only=model.labels, threads=1)
    assert re.findall("<code>(.*?=.*?)</code>", page) == [
        f"only={len(model.labels)} values",
        "top_k=2",
        "text_column=a",
        "label_column=b",
    ]
    assert "<h1>A model on test.csv</h1>" in page


def test_a_models_own_threshold_is_used_and_marked(model, report):
    strict = model.update(threshold=0.6543)
    scores = mlnb.evaluate(strict, *TEST)
    assert scores == mlnb.evaluate(model, *TEST, threshold=0.6543) != mlnb.evaluate(model, *TEST)
    assert f">0.6543, the model&#x27;s</td><td>{scores['micro_precision']:.3f}<" in report(strict, *TEST)


@pytest.mark.parametrize(
    ("preset", "options"), [("accurate", {}), ("accurate", {"max_labels": 1}), ("fast", {})]
)
def test_a_thresholds_row_is_what_that_threshold_gives(model, report, preset, options):
    if preset == "fast":
        model = mlnb.train(*corpus(300, labels=30), preset=preset)
    page, scores = report(model, *TEST, **options), mlnb.evaluate(model, *TEST, threshold=0.2, **options)
    answered = sum(bool(each.labels) for each in model.predict(TEST[0], threshold=0.2)) / len(TEST[0])
    cells = (
        f"<td>{value:.3f}</td>" for value in (scores["micro_precision"], scores["micro_recall"], answered)
    )
    assert f">0.2</td>{''.join(cells)}" in page


def test_it_never_replaces_an_input_or_a_model(model, tmp_path):
    (tmp_path / "test.tsv").write_text("oak\ta\n")
    model.save(tmp_path / "model.mlnb")
    for name, message in (("test.tsv", "overwrite the input"), ("model.mlnb", "is not an mlnb report")):
        with pytest.raises(mlnb.MlnbError, match=message):
            mlnb.evaluate(model, [str(tmp_path / "test.tsv")], report=tmp_path / name)
