"""The page, and its sections on the measures."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any

from mlnb import __version__
from mlnb.evaluation.comparison import difference_rows
from mlnb.evaluation.measures.abstention import AbstentionMeasures
from mlnb.evaluation.measures.bootstrap import MAIN_MEASURES
from mlnb.evaluation.measures.ranks import CUTOFFS
from mlnb.evaluation.report.charts import calibration_section, frequency_sections, threshold_sections
from mlnb.evaluation.report.labels import LabelSections, shown_name
from mlnb.evaluation.report.markup import section, table, text
from mlnb.evaluation.report.origin import Origin
from mlnb.evaluation.run import Run

_AT_K = {"p": "Precision", "r": "Recall", "f1": "F1", "ndcg": "nDCG", "psp": "PSP"}


def report_page(origin: Origin, run: Run, scores: dict[str, Any], warnings: Sequence[str]) -> str:
    diagnosis = run.diagnosis
    assert diagnosis is not None
    labels = LabelSections(diagnosis, run.names())
    sections = [
        *_measure_sections(scores),
        *(_comparison_sections(scores, origin.other_model()) if "gained" in scores else ()),
        labels.causes(),
        labels.failing(),
        *threshold_sections(diagnosis.thresholds.curve(), run.thresholds),
        section("The ranking", "PSP is precision with more weight on rare labels.", _ranking_table(scores)),
        calibration_section(run.card.bins),
        *_abstention_sections(run.card.abstention, scores),
        *frequency_sections(diagnosis.bands()),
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
<title>{text(origin.title())}</title>
<style>{style}</style>
<h1>{text(origin.title())}</h1>
<p>{scores["documents"]:,} documents with {scores["labels"]:,} different labels,
{scores["unseen_labels"]:,} of them unseen in training. A document has
{scores["true_labels_per_document"]:.2f} labels on average and was given
{scores["chosen_labels_per_document"]:.2f}.</p>
<p>{_how_made(origin, run)}</p>
{alerts}<main>
{"".join(sections)}</main>
<script>{script}</script>
</html>
"""


def _how_made(origin: Origin, run: Run) -> str:
    top_k, own = origin.options["top_k"], run.thresholds.get("the model's")
    options = ", ".join(f"<code>{text(option)}</code>" for option in origin.given_options())
    return (
        f"Made by mlnb {__version__} with {options or 'the default options'}"
        + (f", so the best {top_k} of each ranking are chosen" if top_k else "")
        + f". The model has the preset {text(run.model.settings.preset)}"
        + (f" and its own threshold, {own:.6g}." if own else ".")
    )


def _comparison_sections(scores: dict[str, Any], other: str) -> list[str]:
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
            [shown_name(row["label"], row["name"]), row["support"], row["f1"], row["against_f1"]]
            for row in scores[kind].to_pylist()
        ]
        body = table(["Label", "True", "F1", "Against"], changed, "names")
        sections.append(section(f"Labels that {kind} most", "By the change in F1 times the documents.", body))
    return sections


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
