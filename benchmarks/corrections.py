"""What a correction costs, and how a model that is taught one document at a time compares with training."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mlnb
from benchmarks.processes import Figures, timed
from benchmarks.runs import Results, checked_sets, parser_for
from benchmarks.tables import table
from benchmarks.updating import Data, Row, columns, leave_out, recall_of_labels
from mlnb.evaluation.plots import BLUE, GREY, new_figure
from mlnb.update.rebuild import has_room_for, rebuild

_FIRST_DOCUMENTS, _CORRECTIONS, _TIMED = 100, 1000, 100


def _trained(data: Data, rows: list[Row]) -> mlnb.Model:
    return mlnb.train(*columns(rows), threads=1, **data.options)


def _seconds(work: Callable[[], object]) -> float:
    return timed(work)["seconds"]


def _corrected(model: mlnb.Model, rows: list[Row]) -> tuple[mlnb.Model, list[float]]:
    """The model after each row in turn, and the time of each update with the next prediction."""
    models, times = [model], []

    def step(text: str, labels: list[str]) -> None:
        models.append(models.pop().update([text], [labels], replace=True, threads=1))
        models[0].predict([text], threads=1)

    times += [_seconds(partial(step, *row)) for row in rows]
    return models[0], times


def cost(data: Data, repeats: int) -> Figures:
    tenth, new = _trained(data, data.rows[::10]), list(zip(*data.dev, strict=True))
    _corrected(tenth, new[:2])
    models: list[mlnb.Model] = []
    training = _seconds(lambda: models.append(_trained(data, data.rows)))
    (whole,) = models
    # Half of them correct training documents, and so also remove one.
    pairs = zip(new, data.rows[::10], strict=False)
    rows = [row for own, old in pairs for row in (own, (old[0], own[1]))][:_CORRECTIONS]
    first = {"tenth": list[float](), "whole": list[float]()}
    for _ in range(repeats):
        for name, model in ("tenth", tenth), ("whole", whole):
            first[name] += _corrected(model, rows[:_TIMED])[1]
    corrected, times = _corrected(whole, rows)
    assert corrected.state.store.pending >= len(rows), "the model was rebuilt"

    def slowdown(predict: Callable[[mlnb.Model], object]) -> float:
        turns = [[_seconds(partial(predict, model)) for model in (corrected, whole)] for _ in range(repeats)]
        return statistics.median(after / before for after, before in turns)

    texts = data.test[0][:5000]
    return {
        "training": training,
        **{name: statistics.median(own) for name, own in first.items()},
        "last": statistics.median(times[-_TIMED:]),
        "batch": slowdown(lambda model: model.predict(texts, threads=1)),
        "single": slowdown(lambda model: [model.predict([text], threads=1) for text in texts[:1000]]),
    }


def curve(data: Data) -> Figures:
    sizes = [
        _FIRST_DOCUMENTS << step for step in range(30) if _FIRST_DOCUMENTS << step < len(data.rows) / 1.2
    ]
    sizes, taught = [*sizes, len(data.rows)], []
    model = _trained(data, data.rows[:_FIRST_DOCUMENTS])
    for start, end in zip([_FIRST_DOCUMENTS, *sizes], sizes, strict=False):
        for text, labels in data.rows[start:end]:
            model = model.update([text], [labels], threads=1)
        taught.append(data.micro_f1(model))
    at_once = [data.micro_f1(_trained(data, data.rows[:size])) for size in sizes]
    return {"sizes": sizes, "taught": taught, "at_once": at_once}


def new_labels(data: Data) -> Figures:
    new, old, added = leave_out(data.rows, data.seed)
    model = _trained(data, old)
    # As many as the overlay takes.
    added = [row for pending, row in enumerate(added, 1) if has_room_for(model.state, pending)]
    new &= {label for _, labels in added for label in labels}
    for text, labels in added:
        model = model.update([text], [labels], threads=1)
    return {
        "pending": model.state.store.pending,
        "overlay": recall_of_labels(data, model, new),
        "rebuilt": recall_of_labels(data, mlnb.Model(rebuild(model.state, 1)), new),
    }


def render(rows: dict[str, Figures]) -> str:
    lines = []
    for name, row in rows.items():
        if "training" in row:
            figures = {
                "training": f"{row['training']:.1f} s",
                "a correction and a prediction": f"{1000 * row['whole']:.1f} ms",
                "of training": f"1/{row['training'] / row['whole']:,.0f}",
                "on a tenth of the set": f"{1000 * row['tenth']:.1f} ms",
                f"after {_CORRECTIONS:,} others": f"{1000 * row['last']:.1f} ms",
                "then a batch takes": f"{row['batch']:.2f} times",
                "and one text": f"{row['single']:.2f} times",
            }
        elif "sizes" in row:
            figures = {way: f"{row[way][-1]:.4f}" for way in ("taught", "at_once")}
        else:
            figures = {way: f"{row[way]:.3f}" for way in ("overlay", "rebuilt")}
            figures["documents in the overlay"] = str(row["pending"])
        lines += [[name, *each] for each in figures.items()]
    return table(["", "", "measured"], lines)


def plot(rows: dict[str, Figures], path: Path) -> None:
    curves = {name.partition(":")[0]: row for name, row in rows.items() if "sizes" in row}
    figure, panels = new_figure(4.5 * len(curves), 3.2, len(curves))
    for panel, (name, row) in zip(panels, curves.items(), strict=True):
        panel.semilogx(row["sizes"], row["at_once"], color=GREY, linewidth=4, label="trained at once")
        panel.semilogx(row["sizes"], row["taught"], color=BLUE, marker="o", label="taught one at a time")
        panel.set(xlabel="documents", ylabel="micro-F1 on test")
        panel.set_xticks(row["sizes"][::2], [f"{size:,}" for size in row["sizes"][::2]])
        panel.set_title(name, loc="left")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = parser_for(__doc__, repeats=5, needs_data=True)
    parser.add_argument("--timed", nargs="*", default=["tib-sid"], help="the sets to time [tib-sid]")
    parser.add_argument("--taught", nargs="*", default=["cooking", "banking77"], help="[cooking banking77]")
    parser.add_argument("--seed", type=int, default=0, help="for the order of rows and the labels left out")
    arguments = parser.parse_args()
    names = checked_sets(parser, arguments.data, [*arguments.timed, *arguments.taught])
    results = Results(arguments.work / "results" / "corrections", render, keep=arguments.keep)
    for name in dict.fromkeys(names):
        data = Data(arguments.data / name, arguments.work, 1, arguments.seed)
        if name in arguments.timed:
            results.measure(f"{name}: cost", partial(cost, data, arguments.repeats))
        if name in arguments.taught:
            results.measure(f"{name}: recall@5 of new labels", partial(new_labels, data))
            results.measure(f"{name}: micro-F1", partial(curve, data))
            plot(results.rows, results.path.with_suffix(".png"))
    results.finish()


if __name__ == "__main__":
    main()
