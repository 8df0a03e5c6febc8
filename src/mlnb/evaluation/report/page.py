"""The report's page: what it was made from, its sections on the measures, and its charts."""

import base64
import dataclasses
import hashlib
import os
from collections.abc import Collection, Mapping, Sequence, Set
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from mlnb import __version__
from mlnb.errors import short_line
from mlnb.evaluation.diagnosis import Band, Curve
from mlnb.evaluation.examiner import Run, difference_rows
from mlnb.evaluation.measures import CUTOFFS, MAIN_MEASURES, PROPENSITY, AbstentionMeasures, ScoreBins
from mlnb.evaluation.periods import accuracy_rows
from mlnb.evaluation.plots import BLUE, GREY, ORANGE, new_figure
from mlnb.evaluation.report.label_sections import LabelSections, shown_labels
from mlnb.evaluation.report.markup import image, section, table, text
from mlnb.io.corpus import Corpus
from mlnb.io.urls import redacted

_LABELS_NAMED = 5
_AT_K = {"p": "Precision", "r": "Recall", "f1": "F1", "ndcg": "nDCG", "psp": "PSP"}
_MOST_LINES = 10
_CHART_SIZE = (4.6, 3.4)
_PRECISIONS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Provenance(NamedTuple):
    """What a report was made from: the arguments of `evaluate`."""

    model: Any
    # None if labels were given beside them, since strings are then texts, not paths.
    documents: Any
    against: Any
    options: dict[str, Any]

    def files(self) -> list[str]:
        """The paths of the documents, as far as they are known."""
        given = self.documents if isinstance(self.documents, list | tuple) else [self.documents]
        sources = [each for each in given if isinstance(each, Corpus | str | os.PathLike)]
        return [
            path
            for each in sources
            for path in (each.paths if isinstance(each, Corpus) else [os.fspath(each)])
        ]

    def inputs(self) -> list[str]:
        """Those, and the other files that are read."""
        others = self.model, self.against, self.options.get("only"), self.options.get("exclude")
        return self.files() + [os.fspath(each) for each in others if isinstance(each, str | os.PathLike)]

    def title(self) -> str:
        model, files = _file_name(self.model) or "A model", ", ".join(map(_file_name, self.files()))
        return f"{model} on {files}" if files else f"{model}, evaluated"

    def other_model(self) -> str:
        return _file_name(self.against) or "another model"

    def given_options(self) -> list[str]:
        """Each option that is not at its default, as NAME=VALUE. The number of threads changes nothing."""
        options, defaults = dict(self.options), {"propensity": PROPENSITY}
        options.pop("threads", None)
        if isinstance(self.documents, Corpus):
            options |= vars(dataclasses.replace(self.documents, table=None))
            defaults |= dataclasses.asdict(Corpus(self.documents.paths))
        if self.against is not None:
            options["against"] = self.other_model()
        return [
            f"{name}={_shown(value)}"
            for name, value in options.items()
            if value is not None and (name not in defaults or _shown(value) != _shown(defaults[name]))
        ]


def _file_name(path: Any) -> str:
    """The name without its folders, since a report is passed on. Empty for what is no path."""
    if not isinstance(path, str | os.PathLike):
        return ""
    return "standard input" if path == "-" else os.path.basename(redacted(os.fspath(path)).rstrip("/"))


def _shown(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return _file_name(value)
    if isinstance(value, str) or not isinstance(value, Collection):
        return str(value)
    if len(value) > _LABELS_NAMED:
        return f"{len(value):,} values"
    return ", ".join(sorted(map(str, value)) if isinstance(value, Set) else map(str, value))


def report_page(provenance: Provenance, run: Run, scores: dict[str, Any], warnings: Sequence[str]) -> str:
    diagnosis = run.diagnosis
    assert diagnosis is not None
    shown = shown_labels(run)
    labels = LabelSections(diagnosis, shown)
    sections = [
        *_target_sections(scores),
        *_measure_sections(scores),
        *_period_sections(scores.get("periods", [])),
        *_comparison_sections(
            scores, provenance.other_model(), dict(zip(run.card.labels(), shown, strict=True))
        ),
        labels.causes(),
        labels.failing(),
        *_threshold_sections(diagnosis.thresholds.curve(), run.thresholds, _fitted(provenance, run, scores)),
        section("The ranking", "PSP is precision with more weight on rare labels.", _ranking_table(scores)),
        _calibration_section(run.card.bins),
        *_abstention_sections(run.card.abstention, scores),
        *_frequency_sections(diagnosis.bands()),
        labels.confused(),
        labels.every_label(),
    ]
    folder = resources.files(__package__)
    style, script = (folder.joinpath(name).read_text("utf-8") for name in ("report.css", "sorting.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    alerts = "".join(f'<p class="warning">{text(warning)}.</p>\n' for warning in warnings)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{text(provenance.title())}</title>
<style>{style}</style>
<h1>{text(provenance.title())}</h1>
<p>{scores["documents"]:,} documents with {scores["labels"]:,} different labels,
{scores["unseen_labels"]:,} of them unseen in training. A document has
{scores["true_labels_per_document"]:.2f} labels on average and was given
{scores["chosen_labels_per_document"]:.2f}.{_broader_answers(scores)}</p>
<p>{_how_made(provenance, run)}</p>
{alerts}<main>
{"".join(sections)}</main>
<script>{script}</script>
</html>
"""


def _broader_answers(scores: dict[str, Any]) -> str:
    if "broadened_answers" not in scores:
        return ""
    return (
        f" {scores['broadened_answers']:,} answers were broadened, with precision"
        f" {scores['broadened_precision']:.3f}. Such an answer counts as a true label that is under it."
    )


def _how_made(provenance: Provenance, run: Run) -> str:
    top_k, own = provenance.options["top_k"], run.thresholds.get("the model's")
    options = ", ".join(f"<code>{text(option)}</code>" for option in provenance.given_options())
    return (
        f"Made by mlnb {__version__} with {options or 'the default options'}"
        + (f", so the best {top_k} of each ranking are chosen" if top_k else "")
        + f". The model has the preset {text(run.model.settings.preset)}"
        + (f" and its own threshold, {own:.6g}." if own else ".")
    )


def _comparison_sections(scores: dict[str, Any], other: str, shown: Mapping[str, str]) -> list[str]:
    if "gained" not in scores:
        return []
    rows = [[name, verdict, *values] for name, *values, verdict in difference_rows(scores)]
    sections = [
        section(
            f"Against {text(other)}",
            "A difference is unclear where its 95% interval includes 0.",
            table(["Measure", "Verdict", "Model", "Against", "Difference"], rows, "unbroken"),
            wide=True,
        )
    ]
    for kind in ("gained", "lost"):
        changed = [
            [shown[row["label"]], row["support"], row["f1"], row["against_f1"]]
            for row in scores[kind].to_pylist()
        ]
        body = table(["Label", "True", "F1", "Against"], changed, "names")
        sections.append(section(f"Labels that {kind} most", "By the change in F1 times the documents.", body))
    return sections


def _target_sections(scores: dict[str, Any]) -> list[str]:
    if "mean_target_accuracy" not in scores:
        return []
    rows = [[name, *own.values()] for name, own in scores["targets"].items()]
    header = ["Target", "Accuracy", "Macro F1", "Micro F1", "Precision", "Recall", "Answered"]
    note = (
        f"The mean accuracy is {scores['mean_target_accuracy']:.3f}, and {scores['all_targets_right']:.1%} of"
        " the documents have all targets right. The other sections count all targets' labels together."
    )
    return [section("The targets", note, table(header, rows, "names"), wide=True)]


def _measure_sections(scores: dict[str, float]) -> list[str]:
    averages = [
        [kind.capitalize(), *(scores[f"{kind}_{name}"] for name in ("precision", "recall", "f1"))]
        for kind in ("micro", "macro", "hierarchical")
        if f"{kind}_f1" in scores
    ]
    averages += [["Per document", "", "", scores["example_f1"]]]
    main = [[name, *(scores[f"{end}{name}"] for end in ("", "low_", "high_"))] for name in MAIN_MEASURES]
    return [
        section(
            "The main measures",
            "With 95% intervals: how much they owe to the choice of these documents.",
            table(["Measure", "Value", "Low", "High"], main),
        ),
        section(
            "The chosen labels",
            f"Accuracy (mean overlap with the truth) is {scores['accuracy']:.3f}.",
            table(["Average", "Precision", "Recall", "F1"], averages),
        ),
    ]


def _period_sections(periods: list[dict[str, Any]]) -> list[str]:
    if not periods:
        return []
    keys = ["period", "documents", "micro_f1", "micro_precision", "micro_recall", "p@1"]
    header = ["Period", "Documents", "F1", "Precision", "Recall", "P@1"]
    rows = [[row[key] for key in keys] for row in periods]
    dated = [row for row in periods if row["first_day"]]
    lines = {title: [row[key] for row in dated] for title, key in zip(header[2:5], keys[2:5], strict=True)}
    if lines["Precision"] == lines["Recall"]:
        # F1 would hide both.
        lines = {"F1": lines["F1"]}
    note = "Micro averages. If they fall, the records have changed since training."
    sections = [
        section("Over time", note, _period_chart(dated, lines, "Scores by period")),
        section(
            "By period",
            f"From {dated[0]['first_day']} to {dated[-1]['last_day']}.",
            table(header, rows, "unbroken"),
        ),
    ]
    if accuracies := accuracy_rows(periods):
        (_, *names), *rows = accuracies
        lines = {
            name: [row["targets"].get(name, {}).get("accuracy", float("nan")) for row in dated]
            for name in names[:_MOST_LINES]
        }
        note = "Accuracy" + f" of the first {_MOST_LINES}" * (len(names) > _MOST_LINES) + "."
        sections += [
            section("The targets over time", note, _period_chart(dated, lines, "Targets by period")),
            section("The targets by period", "Accuracy.", table(["Period", *names], rows, "unbroken")),
        ]
    return sections


def _period_chart(periods: list[dict[str, Any]], lines: Mapping[str, list[float]], description: str) -> str:
    figure, (panel,) = new_figure(*_CHART_SIZE)
    panel.set_prop_cycle(
        color=[BLUE, ORANGE, GREY, "#1b7837", "#762a83"] * 2, linestyle=["-"] * 5 + ["--"] * 5
    )
    drawn = [panel.plot(values, marker="o", markersize=3.5)[0] for values in lines.values()]
    names = [row["period"] for row in periods]
    panel.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    panel.set(ylim=(0, 1.02))
    titles = [short_line(title, 20) for title in lines]
    for title in figure.legend(drawn, titles, frameon=False, ncols=3, loc="outside upper center").get_texts():
        # A column's name may have dollar signs.
        title.set_parse_math(False)
    return image(figure, description)


def _ranking_table(scores: dict[str, float], prefix: str = "") -> str:
    rows = [
        [title, *(scores[f"{prefix}{name}@{k}"] for k in CUTOFFS)]
        for name, title in _AT_K.items()
        if f"{prefix}{name}@1" in scores
    ]
    return table(["Measure", *(f"at {k}" for k in CUTOFFS)], rows)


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
        section("Abstaining", note, table(["Documents", "Given a label", "Given none"], rows)),
        section(
            "The ranking of labelled documents",
            f"Only the {labelled:,} with a true label. In “The ranking”, the others always score 0.",
            _ranking_table(scores, "labelled_"),
        ),
    ]


class _OperatingPoint(NamedTuple):
    """A row of the table of thresholds."""

    purpose: str
    threshold: str
    precision: float | None
    recall: float | None
    answered: float | None


def _fitted(provenance: Provenance, run: Run, scores: dict[str, Any]) -> _OperatingPoint | None:
    """What the model's own choice gave, if that chose the sets and is no single threshold."""
    if run.thresholds or any(provenance.options.get(name) is not None for name in ("top_k", "threshold")):
        return None
    counts, purpose = run.card.abstention, "each target's" if run.model.settings.precision else "fitted rule"
    answered = 1 - counts.abstained / counts.documents
    return _OperatingPoint(purpose, "–", scores["micro_precision"], scores["micro_recall"], answered)


def _places_for_precisions(curve: Curve) -> dict[int, str]:
    """By its place, what the lowest threshold above 0 for a round precision is called."""
    reached = ((each, np.flatnonzero(curve.precision[1:] >= each)) for each in _PRECISIONS)
    return {int(places[0]) + 1: f"precision {each:g}" for each, places in reached if len(places)}


def _threshold_sections(
    curve: Curve, named: Mapping[str, float], fitted: _OperatingPoint | None
) -> list[str]:
    """The chart and the table of what thresholds give. The `named` ones and the fitted rule are marked."""

    def point(purpose: str, place: int) -> _OperatingPoint:
        figures = (None if np.isnan(column[place]) else float(column[place]) for column in curve[1:])
        return _OperatingPoint(purpose, f"{curve.thresholds[place]:.6g}", *figures)

    round_ones = _places_for_precisions(curve)
    rows = [(place, point(purpose, place)) for place, purpose in round_ones.items()]
    marks = {name: int(curve.thresholds.searchsorted(threshold)) for name, threshold in named.items()}
    rows += [(place, point(name, place)) for name, place in marks.items()]
    lines = {f"{name}: {threshold:.6g}": threshold for name, threshold in named.items()}
    note = (
        "The lowest <code>--threshold</code> that reaches each precision on these documents. For new ones,"
        " <code>--precision</code> adds a margin."
    )
    if fitted is not None:
        place = int(np.abs(curve.recall - (fitted.recall or 0)).argmin())
        rows.append((place, fitted))
        lines = {"near the model's own choice": curve.thresholds[place]}
        note += " The model's own choice, in bold, is no single threshold."
    points = [each for _, each in sorted(rows, key=lambda row: row[0])]
    marked = [row for row, each in enumerate(points) if each.purpose not in round_ones.values()]
    return [
        section(
            "What a threshold trades",
            "A document is answered if one of its labels, or any broader answer, reaches the threshold.",
            _threshold_chart(curve, [*round_ones, *marks.values()], lines),
        ),
        section(
            "The threshold for a precision",
            note,
            table(["For", "Threshold", "Precision", "Recall", "Answered"], points, "unbroken", marked),
        ),
    ]


def _threshold_chart(curve: Curve, places: Sequence[int], lines: Mapping[str, float]) -> str:
    figure, (panel,) = new_figure(*_CHART_SIZE)
    styles = ("precision", BLUE, "-"), ("recall", ORANGE, "-"), ("share answered", GREY, "--")
    for values, (name, colour, style) in zip(curve[1:], styles, strict=True):
        panel.plot(
            curve.thresholds, values, style + "o", color=colour, label=name, markevery=places, markersize=3.5
        )
    for number, (title, threshold) in enumerate(lines.items()):
        panel.axvline(threshold, color="#222222", linewidth=1)
        panel.text(threshold, 0.03 + 0.08 * number, f" {title} ", ha="right" if threshold > 0.5 else "left")
    panel.set(xlabel="threshold", xlim=(0, 1.005), ylim=(0, 1.02))
    figure.legend(frameon=False, ncols=3, loc="outside upper center", columnspacing=1.2)
    return image(figure, "Precision, recall and share answered against the threshold")


def _calibration_section(bins: ScoreBins) -> str:
    figure, (panel,) = new_figure(*_CHART_SIZE)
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
    return section("Calibration", note, image(figure, "Share of right labels against their score"))


def _frequency_sections(bands: list[Band]) -> list[str]:
    figure, (panel,) = new_figure(*_CHART_SIZE)
    places = np.arange(len(bands))
    panel.bar(places - 0.2, [band.precision for band in bands], 0.4, color=BLUE, label="precision")
    panel.bar(places + 0.2, [band.recall for band in bands], 0.4, color=ORANGE, label="recall")
    panel.set_xticks(places, [band.name for band in bands], rotation=35, ha="right", rotation_mode="anchor")
    panel.set(xlabel="training documents with the label", ylim=(0, 1.02))
    panel.grid(visible=False, axis="x")
    panel.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return [
        section("By label frequency", "Micro averages.", image(figure, "Scores by label frequency")),
        section(
            "Where the labels are",
            "Labels are grouped by their number of training documents.",
            table(["Trained on", "Labels", "True", "Precision", "Recall", "F1"], bands),
        ),
    ]
