"""How many planted label errors `audit` finds, and how many labels `pick` saves."""

import random
import statistics
from functools import partial

import numpy as np

import mlnb
from benchmarks.processes import Figures
from benchmarks.runs import Results, checked_sets, parser_for
from benchmarks.tables import table
from benchmarks.updating import Data, Row, columns
from mlnb.evaluation.audit import AuditedRows, examine, findings
from mlnb.training.train import configuration_of

_CHANGED_SHARE = 0.05
_ROUND, _MOST_PICKED, _AT_RANDOM = 200, 1800, (1600, 3000)


def damaged(rows: list[Row], seed: int) -> tuple[list[Row], set[int]]:
    """Some rows lose a label if the set has rows with several, and else get another. Also their numbers."""
    draw, rows = random.Random(seed), list(rows)
    labels = sorted({label for _, own in rows for label in own})
    several = [number for number, (_, own) in enumerate(rows) if len(own) > 1]
    changed = draw.sample(several or range(len(rows)), round(_CHANGED_SHARE * len(rows)))
    for number in changed:
        text, own = rows[number]
        others = [label for label in labels if label not in own]
        rows[number] = text, draw.sample(own, len(own) - 1) if several else [draw.choice(others)]
    return rows, set(changed)


def cleanlab_rankings(audited: AuditedRows) -> dict[str, np.ndarray]:
    """Its defaults, on the same probabilities: by the label quality score, and as its filter ranks them."""
    from cleanlab import filter, multilabel_classification, rank

    found, given, count = audited.found, audited.given, len(audited.documents)
    probabilities = np.zeros((count, len(audited.labels)))
    probabilities[found.rows, found.labels] = found.values
    if len(given.rows) > count:
        labels = [
            own.tolist() for own in np.split(given.labels, np.searchsorted(given.rows, range(1, count)))
        ]
        quality = multilabel_classification.get_label_quality_scores(labels, probabilities)
        return {"cleanlab's score": np.argsort(quality, kind="stable")}
    probabilities = (probabilities + 1e-12) / (probabilities + 1e-12).sum(axis=1, keepdims=True)
    return {
        "cleanlab's score": np.argsort(
            rank.get_label_quality_scores(given.labels, probabilities), kind="stable"
        ),
        "cleanlab's filter": filter.find_label_issues(
            given.labels, probabilities, return_indices_ranked_by="self_confidence", n_jobs=1
        ),
    }


def audited(data: Data, with_cleanlab: bool) -> Figures:
    """The share of the changed rows that are among as many first rows."""
    rows, changed = damaged(data.rows, data.seed)
    configuration = configuration_of(None, data.names, None, None, {"unlabelled": data.options["unlabelled"]})
    judged = examine(*columns(rows), configuration, data.threads)
    rankings = {"audit": findings(judged, len(changed))["id"].to_pylist()}
    for name, ranking in (cleanlab_rankings(judged) if with_cleanlab else {}).items():
        rankings[name] = judged.documents.row_ids().listed(ranking[: len(changed)])
    return {name: len(changed & {int(id) - 1 for id in ids}) / len(changed) for name, ids in rankings.items()}


def picked(data: Data) -> Figures:
    """Micro-F1 on `test`, of random documents and after each round of picking."""

    def trained(rows: list[Row]) -> mlnb.Model:
        return mlnb.train(*columns(rows), threads=data.threads, **data.options)

    figures = {f"{size:,} at random": data.micro_f1(trained(data.rows[:size])) for size in _AT_RANDOM}
    rows, texts = data.rows[:_ROUND], columns(data.rows)[0]
    model = trained(rows)
    for _ in range(_MOST_PICKED // _ROUND - 1):
        ids = mlnb.pick(model, texts, n=_ROUND, threads=data.threads)["id"].to_pylist()
        rows += [data.rows[int(id) - 1] for id in ids]
        model = trained(rows)
        figures[f"{len(rows):,} picked"] = data.micro_f1(model)
    return figures


def render(rows: dict[str, Figures]) -> str:
    runs: dict[str, list[float]] = {}
    for name, figures in rows.items():
        for measure, value in figures.items():
            if isinstance(value, float):
                runs.setdefault(f"{name.rpartition(', seed')[0]}: {measure}", []).append(value)
    lines = (
        [name, f"{statistics.mean(values):.3f}", ", ".join(f"{value:.3f}" for value in values)]
        for name, values in runs.items()
    )
    return table(["", "mean", "each seed"], lines)


def main() -> None:
    parser = parser_for(__doc__, repeats=3, needs_data=True)
    parser.add_argument("--audited", nargs="*", default=["banking77", "cooking"], help="[banking77 cooking]")
    parser.add_argument("--picked", nargs="*", default=["banking77"], help="[banking77]")
    parser.add_argument("--cleanlab", action="store_true", help="compare with cleanlab, which you install")
    arguments = parser.parse_args()
    names = checked_sets(parser, arguments.data, [*arguments.audited, *arguments.picked])
    results = Results(arguments.work / "results" / "curation", render, keep=arguments.keep)
    for name in dict.fromkeys(names):
        for seed in range(arguments.repeats):
            data = Data(arguments.data / name, arguments.work, 1, seed)
            if name in arguments.audited:
                results.measure(
                    f"{name}, errors found, seed {seed}", partial(audited, data, arguments.cleanlab)
                )
            if name in arguments.picked:
                results.measure(f"{name}, micro-F1, seed {seed}", partial(picked, data))
    results.finish()


if __name__ == "__main__":
    main()
