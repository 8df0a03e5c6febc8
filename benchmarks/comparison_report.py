"""The comparison's tables and plot."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import Figures
from benchmarks.tables import TARGET_HEADER, at_least, figure, megabytes, table

TITLES = {
    "best": "mlnb best",
    "accurate": "mlnb accurate",
    "fast": "mlnb fast",
    "egia": "mlnb fast, no ranker",
    "paper": "mlnb paper",
    "pecos": "PECOS XR-Linear",
    "omikuji": "Omikuji",
    "napkinxc": "napkinXC",
    "fasttext": "fastText",
    "svm_pairs": "SVM, pairs",
    "svm_characters": "SVM, characters",
}
# fastText is shown but sets no target: at these label counts it is far less accurate than the rest.
_RIVALS = ("pecos", "omikuji", "napkinxc")
_SETS_WITH_TARGETS = ("tib-sid", "yso-finna-en")


class Cost(NamedTuple):
    claim: str
    of: Callable[[Figures], float]
    targets: dict[str, float]


COSTS = (
    Cost("trains faster", lambda row: row["train"]["seconds"], {"best": 2, "accurate": 10, "fast": 25}),
    Cost(
        "predicts a batch faster",
        lambda row: row["predict"]["seconds"],
        {"best": 1, "accurate": 1.5, "fast": 5},
    ),
    Cost(
        "predicts one text faster", lambda row: row["predict"]["latency_median"], {"accurate": 1, "fast": 3}
    ),
    Cost("is smaller", lambda row: row["train"]["model_bytes"], {"accurate": 1, "fast": 2}),
)

_MEASURES = {"micro-F1": "micro_f1", "macro-F1": "macro_f1", "P@1": "p@1", "F1@5": "f1@5", "nDCG@5": "ndcg@5"}
_COLUMNS: dict[str, Callable[[Figures], str]] = {
    "training, s": lambda row: figure(row["train"]["seconds"]),
    "texts a second": lambda row: figure(row["predict"]["documents_per_second"]),
    "median, µs": lambda row: figure(1e6 * row["predict"]["latency_median"]),
    "p99, µs": lambda row: figure(1e6 * row["predict"]["latency_p99"]),
    "training peak, MB": lambda row: megabytes(row["train"]["peak_bytes"]),
    "prediction peak, MB": lambda row: megabytes(row["predict"]["peak_bytes"]),
    "model, MB": lambda row: megabytes(row["train"]["model_bytes"]),
    "runs: training, prediction": lambda row: f"{row['train']['runs']}, {row['predict']['runs']}",
}


def by_set(rows: dict[str, Figures]) -> dict[str, dict[str, Figures]]:
    sets: dict[str, dict[str, Figures]] = {row["set"]: {} for row in rows.values()}
    for row in sorted(rows.values(), key=lambda row: list(TITLES).index(row["system"])):
        sets[row["set"]][row["system"]] = row
    return sets


def ratio_rows(systems: dict[str, Figures]) -> list[list[str]]:
    """Each preset against whichever rival is best at that cost; under 1x, the rival wins."""
    rivals = [systems[rival] for rival in _RIVALS if rival in systems]
    rows = []
    for preset in [preset for preset in ("accurate", "fast") if rivals and preset in systems]:
        for cost in COSTS:
            best = min(rivals, key=cost.of)
            claim = f"`{preset}` {cost.claim} than {TITLES[best['system']]}"
            rows.append(at_least(claim, cost.of(best) / cost.of(systems[preset]), cost.targets[preset]))
    if "best" in systems and "pecos" in systems:
        for cost in (cost for cost in COSTS if "best" in cost.targets):
            ratio = cost.of(systems["pecos"]) / cost.of(systems["best"])
            rows.append(at_least(f"`best` {cost.claim} than {TITLES['pecos']}", ratio, cost.targets["best"]))
    if "accurate" in systems and "svm_characters" in systems:
        own, theirs = (systems[name]["train"]["seconds"] for name in ("accurate", "svm_characters"))
        rows.append(at_least(f"`accurate` trains faster than {TITLES['svm_characters']}", theirs / own, 1))
    return rows


def render(rows: dict[str, Figures]) -> str:
    parts = []
    for name, systems in by_set(rows).items():
        lines = [
            [_title(row), *_score_cells(row["scores"]), *(cell(row) for cell in _COLUMNS.values())]
            for row in systems.values()
        ]
        parts += [f"### {name}", table(["", *_MEASURES, *_COLUMNS], lines)]
        further = [
            [f"{_title(row)}, on `{part}`", *_score_cells(scores)]
            for row in systems.values()
            for part, scores in row.get("further_scores", {}).items()
        ]
        if further:
            parts.append(table(["", *_MEASURES], further))
        if ratios := ratio_rows(systems):
            shown = len(TARGET_HEADER) if name in _SETS_WITH_TARGETS else 2
            parts.append(table(TARGET_HEADER[:shown], [row[:shown] for row in ratios]))
    return "\n\n".join(parts)


def _score_cells(scores: dict[str, float]) -> list[str]:
    # A row kept from an earlier run may lack a measure.
    return [f"{scores[key]:.3f}" if key in scores else "" for key in _MEASURES.values()]


def _title(row: Figures) -> str:
    return TITLES[row["system"]] + (", with label names" if row["label_names"] else "")


def plot(rows: dict[str, Figures], path: Path) -> None:
    """A row of panels per set: micro-F1 against training speed and against prediction speed."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    colours = ["#041f40", "#0b4f9e", "#2f8fdd", "#56c4d8", "#8fbfe8", "#d55e00", "#009e73", "#a4559b"]
    colours += ["#777777", "#e69f00", "#8c510a"]
    styles = dict(zip(TITLES, zip(colours, "oooooDs^vPX", strict=True), strict=True))
    speeds: dict[str, Callable[[Figures], float]] = {
        "training, seconds (faster to the right)": lambda row: row["train"]["seconds"],
        "prediction, texts a second": lambda row: row["predict"]["documents_per_second"],
    }
    sets = by_set(rows)
    canvas = Figure(figsize=(10, 0.6 + 3 * len(sets)), layout="constrained")
    grid = canvas.subplots(len(sets), 2, sharey="row", squeeze=False)
    handles = {}
    for panels, (name, systems) in zip(grid, sets.items(), strict=True):
        for panel, (label, speed_of) in zip(panels, speeds.items(), strict=True):
            for system, row in systems.items():
                colour, marker = styles[system]
                point = (speed_of(row), row["scores"]["micro_f1"])
                handles[TITLES[system]] = panel.scatter(*point, s=70, c=colour, marker=marker, zorder=3)
            panel.set(xscale="log", xlabel=label)
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            panel.xaxis.set_major_formatter("{x:,g}")
            panel.xaxis.set_minor_formatter(NullFormatter())
            panel.margins(0.12)
            panel.grid(color="#e6e6e6")
            panel.spines[["top", "right"]].set_visible(False)
        panels[0].invert_xaxis()
        panels[0].set_ylabel("micro-F1")
        named = any(row["label_names"] for row in systems.values())
        panels[0].set_title(name + named * " (only mlnb uses label names)", loc="left", fontweight="bold")
    canvas.legend(handles.values(), handles, loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    canvas.savefig(path, dpi=110)
