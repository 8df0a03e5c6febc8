"""What each proposed setting adds to a preset. Its value is chosen on the development documents."""

import mlnb
from benchmarks.paper.fitting import DECODING, fitted, system_of
from benchmarks.paper.sets import DataSet
from mlnb.settings import DESCRIPTIONS

_VALUES = {
    "weighting": ("bm25",),
    "prior_exponent": (0.1, 0.3, 0.6, 1.5),
    "min_matched_weight": (0.1, 0.3, 0.6),
    "parent_smoothing": (0.3, 1.0, 3.0),
}


def additions(data: DataSet, settings, trials):
    """To the tuned `paper`, and to `fast` with no ranker and `accurate` as `train --dev` fits them."""
    yield "micro-F1", *data.judged

    def train(**values):
        dev = data.dev if values.get("calibrate", True) else None
        return mlnb.train(data.train, dev=dev, threads=1, **values).state

    def score(system, documents):
        return system.evaluate(documents)[0]["micro_f1"]

    def row(title, system):
        return title, *(f"{score(system, documents):.4f}" for documents in data.judged.values())

    def changed(base, plain, name, value):
        if DESCRIPTIONS[name].stage == "decode":
            return system_of(plain, **{name: value})
        state = train(**{**base, name: value}, hierarchy=data.hierarchy)
        # Other word weights need other smoothing, which `paper` does not fit by itself.
        needs_fitting = name == "weighting" and not state.settings.calibrate
        return fitted(system_of, state, DECODING, data.dev, trials if needs_fitting else 0)

    for preset, base in {"paper": vars(settings), "fast": {"preset": "fast", "ranker": False}}.items():
        plain = train(**base)
        yield row(f"`{preset}`", system_of(plain))
        for name, values in _VALUES.items():
            if name != "parent_smoothing" or data.hierarchy is not None:
                others = ((value, changed(base, plain, name, value)) for value in values)
                value, best = max(others, key=lambda other: score(other[1], data.dev))
                yield row(f"`{preset}`, `{name}={value}`", best)
    if data.hierarchy is not None:
        yield row("`accurate`", system_of(train()))
        yield row("`accurate`, hierarchy for the ranker", system_of(train(hierarchy=data.hierarchy)))
        yield row(
            "`accurate`, also `parent_smoothing=1`",
            system_of(train(hierarchy=data.hierarchy, parent_smoothing=1)),
        )
