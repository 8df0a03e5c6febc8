"""Whether the threshold for a precision holds it on `test`, and for how many single labels.

In the case of near-copies, the training data is 1,500 texts, each under four greetings.
"""

from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import mlnb
from benchmarks.processes import Figures
from benchmarks.runs import PRESETS, Results, checked_sets, parser_for
from benchmarks.tables import table
from benchmarks.updating import Data, columns

_SETS = ["banking77", "debtags", "cooking", "clinc-oos", "told-br"]
_GREETINGS, _GREETED_TEXTS = ["", "Hi, ", "Hello, ", "Dear team, "], 1500
_COLUMNS = ["threshold", "expected", "precision", "recall", "answered", "labels", "labels short"]
_COLUMNS += ["broader answers", "their precision"]
# Where the vocabulary has names in several.
_LANGUAGES = {"makupalat": "fi"}
_HIERARCHIES = {"vocabulary": "vocabulary.ttl", "hierarchy": "hierarchy.txt"}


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


def broadened(source: Path, preset: str, precision: float, broaden: bool) -> Figures:
    """With the set's hierarchy and `dev`. A broader answer is right if it is over a true label."""
    train, dev, test = (source / f"{part}.tsv.gz" for part in ("train", "dev", "test"))
    given: dict[str, Any] = {
        key: source / name for key, name in _HIERARCHIES.items() if (source / name).exists()
    }
    given["language"] = _LANGUAGES.get(source.name)
    model = mlnb.train(train, dev=dev, preset=preset, precision=precision, broaden=broaden, **given)
    scores, answers = mlnb.evaluate(model, test), model.predict(test)
    return {
        "threshold": model.settings.threshold,
        "precision": scores["micro_precision"],
        "recall": scores["micro_recall"],
        "answered": sum(bool(each.labels) for each in answers) / len(answers),
        "broader answers": scores.get("broadened_answers", 0),
        "their precision": scores.get("broadened_precision", 0),
    }


def render(rows: dict[str, Figures]) -> str:
    names = [name for name in _COLUMNS if all(name in row for row in rows.values())]
    return table(
        ["", *names], [[case, *(f"{row[name]:.3g}" for name in names)] for case, row in rows.items()]
    )


def main() -> None:
    parser = parser_for(__doc__, repeats=1, needs_data=True)
    parser.add_argument("--sets", nargs="*", default=_SETS, help=f"[{' '.join(_SETS)}]")
    parser.add_argument("--precisions", nargs="*", type=float, default=[0.8, 0.9, 0.95, 0.98])
    parser.add_argument("--preset", choices=PRESETS, default="accurate")
    parser.add_argument("--broaden", action="store_true", help="compare with and without broader answers")
    arguments = parser.parse_args()
    stem = "broadening" if arguments.broaden else "precision"
    results = Results(arguments.work / "results" / stem, render, keep=arguments.keep)
    for name in checked_sets(parser, arguments.data, arguments.sets):
        if arguments.broaden:
            for precision, broaden in product(arguments.precisions, (False, True)):
                measured = partial(broadened, arguments.data / name, arguments.preset, precision, broaden)
                results.measure(f"{name}, {precision:g}{', --broaden' * broaden}", measured)
            continue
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
