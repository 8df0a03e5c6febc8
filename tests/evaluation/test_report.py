import re

import pytest
from corpora import corpus
from vocabularies import LABELS, TEXTS, TURTLE, K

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


def threshold_rows(page):
    """Whether each row is marked, and its cells."""
    table = (
        page.partition("The threshold for a precision")[2].partition("<tbody>")[2].partition("</table>")[0]
    )
    return [["marked" in row, *re.findall("<td.*?>(.*?)</td>", row)] for row in table.splitlines()]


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
    marked = [row[:3] for is_marked, *row in threshold_rows(report(strict, *TEST)) if is_marked]
    assert marked == [["the model&#x27;s", "0.6543", f"{scores['micro_precision']:.3f}"]]


@pytest.mark.parametrize(
    ("preset", "options"), [("accurate", {}), ("accurate", {"max_labels": 1}), ("fast", {})]
)
def test_a_thresholds_row_is_what_that_threshold_gives(model, report, preset, options):
    if preset == "fast":
        model = mlnb.train(*corpus(300, labels=30), preset=preset)
    rows = threshold_rows(report(model, *TEST, **options))
    assert [purpose for is_marked, purpose, *_ in rows if is_marked] == ["fitted rule"]
    assert len(rows) > 1
    for is_marked, purpose, threshold, *cells in rows:
        own = options if is_marked else options | {"threshold": float(threshold)}
        scores = mlnb.evaluate(model, *TEST, **own)
        answered = sum(bool(each.labels) for each in model.predict(TEST[0], **own)) / len(TEST[0])
        assert cells == [
            f"{value:.3f}" for value in (scores["micro_precision"], scores["micro_recall"], answered)
        ]
        if not is_marked:
            wanted, lower = float(purpose.split()[1]), round(float(threshold) - 0.001, 3)
            assert scores["micro_precision"] >= wanted
            assert (
                not lower
                or mlnb.evaluate(model, *TEST, threshold=lower, **options)["micro_precision"] < wanted
            )


def test_it_shows_notations_and_the_warning_on_unknown_labels(report, tmp_path, caplog):
    (tmp_path / "kitchen.ttl").write_text(TURTLE, encoding="utf-8")
    model = mlnb.train(TEXTS, LABELS, vocabulary=tmp_path / "kitchen.ttl")
    page = report(model, ["rye", "salmon", "leaves"], [["x"], ["y"], LABELS[2]])
    assert f">64.1 bread ({K}bread)<" in page
    assert '<p class="warning">67% of the true labels' in page
    assert caplog.text.count("are unknown from training") == 1


def test_it_never_replaces_an_input_or_a_model(model, tmp_path):
    (tmp_path / "test.tsv").write_text("oak\ta\n")
    model.save(tmp_path / "model.mlnb")
    for name, message in (("test.tsv", "overwrite the input"), ("model.mlnb", "is not an mlnb report")):
        with pytest.raises(mlnb.MlnbError, match=message):
            mlnb.evaluate(model, [str(tmp_path / "test.tsv")], report=tmp_path / name)
