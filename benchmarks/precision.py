"""Whether the threshold for a precision holds it on `test`, and for how many single labels.

In the case of near-copies, the training data is 1,500 texts, each under four greetings.
"""

from collections import Counter
from functools import partial

import mlnb
from benchmarks.processes import Figures
from benchmarks.runs import PRESETS, Results, checked_sets, parser_for
from benchmarks.tables import table
from benchmarks.updating import Data, columns

_SETS = ["banking77", "debtags", "cooking", "clinc-oos", "told-br"]
_GREETINGS, _GREETED_TEXTS = ["", "Hi, ", "Hello, ", "Dear team, "], 1500


def outcome(data: Data, model: mlnb.Model, precision: float) -> Figures:
    model = model.update(precision=precision)
    texts, truths = data.test
    answers = [each.labels for each in model.predict(texts)]
    given = Counter(label for labels in answers for label in labels)
    right = Counter(label for own, truth in zip(answers, truths, strict=True) for label in {*own} & {*truth})
    return {
        "threshold": model.settings.threshold,
        "expected": model.describe()["validation"]["micro_precision"],
        "precision": right.total() / max(given.total(), 1),
        "recall": right.total() / sum(len({*truth}) for truth in truths),
        "answered": sum(map(bool, answers)) / len(answers),
        "labels": len(given),
        "labels short": sum(right[label] < precision * count for label, count in given.items()),
    }


def render(rows: dict[str, Figures]) -> str:
    names = ["threshold", "expected", "precision", "recall", "answered", "labels", "labels short"]
    return table(
        ["", *names], [[case, *(f"{row[name]:.3g}" for name in names)] for case, row in rows.items()]
    )


def main() -> None:
    parser = parser_for(__doc__, repeats=1, needs_data=True)
    parser.add_argument("--sets", nargs="*", default=_SETS, help=f"[{' '.join(_SETS)}]")
    parser.add_argument("--precisions", nargs="*", type=float, default=[0.8, 0.9, 0.95, 0.98])
    parser.add_argument("--preset", choices=PRESETS, default="accurate")
    arguments = parser.parse_args()
    results = Results(arguments.work / "results" / "precision", render, keep=arguments.keep)
    for name in checked_sets(parser, arguments.data, arguments.sets):
        data = Data(arguments.data / name, arguments.work, 1, 0)
        greeted = [(start + text, own) for text, own in data.rows[:_GREETED_TEXTS] for start in _GREETINGS]
        cases = {"held out": (data.rows, None), "dev": (data.rows, data.dev), "near-copies": (greeted, None)}
        for source, (rows, dev) in cases.items():
            model = mlnb.train(*columns(rows), preset=arguments.preset, dev=dev, **data.options)
            for precision in arguments.precisions:
                results.measure(f"{name}, {source}, {precision:g}", partial(outcome, data, model, precision))
    results.finish()


if __name__ == "__main__":
    main()
