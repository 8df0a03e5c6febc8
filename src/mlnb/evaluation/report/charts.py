"""The report's sections on thresholds, calibration and the frequency of labels."""

from collections.abc import Mapping

import numpy as np

from mlnb.evaluation.diagnosis import Band
from mlnb.evaluation.measures.calibration import ScoreBins
from mlnb.evaluation.measures.threshold_curve import Curve
from mlnb.evaluation.plots import BLUE, GREY, ORANGE, new_figure
from mlnb.evaluation.report.markup import image, section, table

_SIZE = (4.6, 3.4)
_THRESHOLDS = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.95, 0.99)


def threshold_sections(curve: Curve, marked: Mapping[str, float]) -> list[str]:
    """`marked` names the thresholds that stand out."""
    figure, (panel,) = new_figure(*_SIZE)
    thresholds = sorted({*_THRESHOLDS, *marked.values()})
    places = np.searchsorted(curve.thresholds, thresholds).tolist()
    lines = ("precision", BLUE, "-"), ("recall", ORANGE, "-"), ("share answered", GREY, "--")
    for values, (name, colour, style) in zip(curve[1:], lines, strict=True):
        panel.plot(
            curve.thresholds, values, style + "o", color=colour, label=name, markevery=places, markersize=3.5
        )
    for number, (name, threshold) in enumerate(marked.items()):
        panel.axvline(threshold, color="#222222", linewidth=1)
        side = "right" if threshold > 0.5 else "left"
        panel.text(threshold, 0.03 + 0.08 * number, f" {name}: {threshold:.6g} ", ha=side)
    panel.set(xlabel="threshold", xlim=(0, 1.005), ylim=(0, 1.02))
    figure.legend(frameon=False, ncols=3, loc="outside upper center", columnspacing=1.2)
    rows = []
    for threshold, place in zip(thresholds, places, strict=True):
        names = [name for name, value in marked.items() if value == threshold]
        figures = [None if np.isnan(column[place]) else column[place] for column in curve[1:]]
        rows.append([", ".join([f"{threshold:.6g}", *names]), *figures])
    return [
        section(
            "What a threshold trades",
            "A document is answered if one of its labels reaches the threshold.",
            image(figure, "Precision, recall and share answered against the threshold"),
        ),
        section(
            "The marked thresholds",
            "What <code>--threshold</code> gives on these documents.",
            table(["Threshold", "Precision", "Recall", "Answered"], rows),
        ),
    ]


def calibration_section(bins: ScoreBins) -> str:
    figure, (panel,) = new_figure(*_SIZE)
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


def frequency_sections(bands: list[Band]) -> list[str]:
    figure, (panel,) = new_figure(*_SIZE)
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
