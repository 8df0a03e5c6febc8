"""What each proposed setting adds to a preset. Its value is chosen on the development documents."""

import dataclasses

import mlnb
from benchmarks.paper.sets import DataSet
from mlnb.evaluation.baselines.systems import System
from mlnb.settings import DESCRIPTIONS

_VALUES = {
    "weighting": ("bm25",),
    "prior_exponent": (0.1, 0.3, 0.6, 1.0, 1.5),
    "min_matched_weight": (0.1, 0.3, 0.5, 0.7),
    "parent_smoothing": (0.3, 1.0, 3.0),
}


def additions(data: DataSet, settings):
    """From the tuned `paper`, and from `fast` and `accurate` as `train --dev` fits them."""
    yield "micro-F1", *data.judged

    def trained(**values):
        return mlnb.train(
            data.train, dev=data.dev if values.get("calibrate", True) else None, threads=1, **values
        )

    def score(model, documents):
        return System.of(model, threads=1).judge(documents)[0]["micro_f1"]

    def row(title, model):
        return title, *(f"{score(model, documents):.4f}" for documents in data.judged.values())

    for base in (vars(settings), {"preset": "fast"}):
        preset, plain = base["preset"], trained(**base)

        def changed(name, value, base=base, plain=plain):
            if DESCRIPTIONS[name].stage == "decode":
                return mlnb.Model(
                    dataclasses.replace(plain._parts, settings=plain.settings.changed({name: value}))
                )
            return trained(**{**base, name: value}, hierarchy=data.hierarchy)

        yield row(f"`{preset}`", plain)
        for name, values in _VALUES.items():
            if name == "parent_smoothing" and data.hierarchy is None:
                continue
            others = (changed(name, value) for value in values if value != getattr(plain.settings, name))
            best = max(others, key=lambda model: score(model, data.dev))
            yield row(f"`{preset}`, `{name}={getattr(best.settings, name)}`", best)
    if data.hierarchy is not None:
        yield row("`accurate`", trained())
        yield row("`accurate`, hierarchy for the ranker", trained(hierarchy=data.hierarchy))
        yield row(
            "`accurate`, also `parent_smoothing=1`", trained(hierarchy=data.hierarchy, parent_smoothing=1)
        )
