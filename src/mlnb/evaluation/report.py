"""An evaluation as one HTML page that needs no other file, script or network."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from mlnb.escaping import short_line
from mlnb.evaluation.diagnosis import Band, Diagnosis
from mlnb.evaluation.plots import BLUE, GREY, ORANGE, as_svg, new_figure
from mlnb.evaluation.scoring import decoded, rows_of, scorecard_for
from mlnb.measures.abstention import AbstentionMeasures
from mlnb.measures.calibration import ScoreBins
from mlnb.measures.ranks import CUTOFFS, PROPENSITY
from mlnb.model import Model

_LISTED = 20
_TEXT_CHARACTERS = 400
_AT_K = {"p": "Precision", "r": "Recall", "f1": "F1", "ndcg": "nDCG", "psp": "PSP"}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.1rem; margin: 0 }
p { color: #555; margin: .2rem 0 .6rem }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr));
       gap: 2rem 3rem; margin-top: 2rem }
section { overflow-x: auto }
.wide { grid-column: 1 / -1 }
img { width: 100% }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .5rem; border-bottom: 1px solid #e8e8e8; text-align: right }
th { border-color: #999 }
.text { text-align: left; overflow-wrap: anywhere }
"""


def evaluate_with_report(
    title: str, model: Model, documents: Any, propensity: tuple[float, float] = PROPENSITY, **options: Any
) -> tuple[dict[str, float], str]:
    """What `evaluate` returns, and the page, from one pass."""
    diagnosis = Diagnosis(scorecard_for(model, propensity))
    names = None
    for batch, chosen, ranking in decoded(model, documents, **options):
        diagnosis.add(diagnosis.card.truth_of(batch), chosen, rows_of(ranking), ranking.scores)
        names = ranking.name_table
    scores = diagnosis.card.scores()
    if options.get("top_k") is not None:
        title += f", the best {options['top_k']} of each ranking chosen"
    return scores, _page(title, scores, diagnosis, names or ())


def _page(title: str, scores: dict[str, float], diagnosis: Diagnosis, names: Iterable[str]) -> str:
    shown = diagnosis.card.labels()
    for label, name in enumerate(names):
        if name and name != shown[label]:
            shown[label] = f"{name} ({shown[label]})"
    sections = [
        *_measure_sections(scores),
        *_abstention_sections(diagnosis.card.abstention, scores),
        _precision_section(diagnosis, scores),
        _calibration_section(diagnosis.card.bins),
        *_frequency_sections(diagnosis.bands()),
        _worst_section(diagnosis, shown),
        _confusion_section(diagnosis, shown),
    ]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_cell(title)}</title>
<style>{_STYLE}</style>
<h1>{_cell(title)}</h1>
<p>{scores["documents"]:,} documents with {scores["labels"]:,} different labels,
{scores["unseen_labels"]:,} of them unseen in training. A document has
{scores["true_labels_per_document"]:.2f} labels on average and was given
{scores["chosen_labels_per_document"]:.2f}.</p>
<main>
{"".join(sections)}</main>
</html>
"""


def _measure_sections(scores: dict[str, float]) -> list[str]:
    averages = [
        [kind.capitalize(), *(scores[f"{kind}_{name}"] for name in ("precision", "recall", "f1"))]
        for kind in ("micro", "macro", "hierarchical")
        if f"{kind}_f1" in scores
    ]
    averages += [["Per document", "", "", scores["example_f1"]]]
    return [
        _section(
            "The chosen labels",
            f"Accuracy (mean overlap with the truth) is {scores['accuracy']:.3f}.",
            _table(["Average", "Precision", "Recall", "F1"], averages),
        ),
        _section("The ranking", "PSP is precision with more weight on rare labels.", _ranking_table(scores)),
    ]


def _ranking_table(scores: dict[str, float], prefix: str = "") -> str:
    rows = [
        [title, *(scores[f"{prefix}{name}@{k}"] for k in CUTOFFS)]
        for name, title in _AT_K.items()
        if f"{prefix}{name}@1" in scores
    ]
    return _table(["Measure", *(f"at {k}" for k in CUTOFFS)], rows)


def _abstention_sections(counts: AbstentionMeasures, scores: dict[str, float]) -> list[str]:
    if not counts.unlabelled:
        return []
    labelled, missed = counts.documents - counts.unlabelled, counts.abstained - counts.rightly_abstained
    rows = [
        ["With a true label", labelled - missed, missed],
        ["Without one", counts.unlabelled - counts.rightly_abstained, counts.rightly_abstained],
    ]
    note = (
        f"{scores['answered_share']:.1%} of the documents were given a label. The answer “none” has"
        f" precision {scores['none_precision']:.3f} and recall {scores['none_recall']:.3f}."
    )
    return [
        _section("Abstaining", note, _table(["Documents", "Given a label", "Given none"], rows)),
        _section(
            "The ranking of labelled documents",
            f"Only the {labelled:,} with a true label. Above, the others score 0 whatever the answer.",
            _ranking_table(scores, "labelled_"),
        ),
    ]


def _precision_section(diagnosis: Diagnosis, scores: dict[str, float]) -> str:
    figure, (panel,) = new_figure(5, 3.6)
    precision, recall = diagnosis.precision_and_recall()
    panel.plot(recall, precision, color=BLUE, label="labels above a threshold")
    chosen = scores["micro_recall"], scores["micro_precision"]
    panel.plot(*chosen, "o", color=ORANGE, label="the chosen labels", clip_on=False)
    panel.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    panel.legend(frameon=False)
    note = f"Each document's best {max(CUTOFFS)} labels, as the threshold falls."
    return _section("Precision against recall", note, _image(figure, "Precision against recall"))


def _calibration_section(bins: ScoreBins) -> str:
    figure, (panel,) = new_figure(5, 3.6)
    used = bins.labels > 0
    counts = bins.labels[used]
    points = bins.score_sums[used] / counts, bins.true_positives[used] / counts
    panel.plot((0, 1), (0, 1), "--", color=GREY, label="perfect calibration")
    panel.plot(*points, color=BLUE)
    areas = 10 + 200 * counts / counts.max(initial=1)
    panel.scatter(*points, areas, color=BLUE, clip_on=False, label="larger dots hold more labels")
    panel.set(xlabel="mean score", ylabel="share that is right", xlim=(0, 1), ylim=(0, 1.02))
    panel.legend(frameon=False, markerscale=0.6)
    note = f"Each document's best 5 labels. The mean gap is {bins.scores()['calibration_error']:.3f}."
    return _section("Calibration", note, _image(figure, "Share of right labels against their score"))


def _frequency_sections(bands: list[Band]) -> list[str]:
    figure, (panel,) = new_figure(5, 3.6)
    places = np.arange(len(bands))
    panel.bar(places - 0.2, [band.precision for band in bands], 0.4, color=BLUE, label="precision")
    panel.bar(places + 0.2, [band.recall for band in bands], 0.4, color=ORANGE, label="recall")
    panel.set_xticks(places, [band.name for band in bands], rotation=35, ha="right", rotation_mode="anchor")
    panel.set(xlabel="training documents with the label", ylim=(0, 1.02))
    panel.grid(visible=False, axis="x")
    panel.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return [
        _section("By label frequency", "Micro averages.", _image(figure, "Scores by label frequency")),
        _section(
            "Where the labels are",
            "Labels are grouped by their number of training documents.",
            _table(["Trained on", "Labels", "True", "Precision", "Recall", "F1"], bands),
        ),
    ]


def _worst_section(diagnosis: Diagnosis, shown: list[str]) -> str:
    sets = diagnosis.card.sets
    columns = (
        diagnosis.card.training_counts(),
        sets.true,
        sets.true - sets.true_positives,
        sets.chosen - sets.true_positives,
    )
    f1 = sets.label_f1()
    rows = [
        [shown[label], *(int(column[label]) for column in columns), f1[label]]
        for label in diagnosis.worst_labels(_LISTED)
    ]
    table = _table(["Label", "Trained on", "True", "Missed", "Wrongly given", "F1"], rows)
    return _section("Worst labels", "The labels with the most errors, in documents.", table, wide=True)


def _confusion_section(diagnosis: Diagnosis, shown: list[str]) -> str:
    rows = [[shown[missed], shown[given], times] for missed, given, times in diagnosis.confusions(_LISTED)]
    note = "One label was missed and the other wrongly given in the same document."
    return _section("Most confused labels", note, _table(["Missed", "Given", "Documents"], rows), wide=True)


def _section(heading: str, note: str, body: str, wide: bool = False) -> str:
    opening = '<section class="wide">' if wide else "<section>"
    return f"{opening}\n<h2>{heading}</h2>\n<p>{note}</p>\n{body}\n</section>\n"


def _image(figure: Any, description: str) -> str:
    encoded = base64.b64encode(as_svg(figure)).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{encoded}">'


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    if not rows:
        return "<p>None.</p>"
    classes = [' class="text"' if isinstance(value, str) else "" for value in rows[0]]

    def line(tag: str, values: Iterable[Any]) -> str:
        cells = (f"<{tag}{kind}>{_cell(value)}</{tag}>" for kind, value in zip(classes, values, strict=True))
        return f"<tr>{''.join(cells)}</tr>\n"

    return f"<table>\n{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return escape(short_line(value, _TEXT_CHARACTERS))
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
