"""A model file's rankers, targets and held-out scores, read with every part checked."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlnb.checked_arrays import CheckedArrays, field_of, require
from mlnb.jit.numerics import LANES
from mlnb.naive_bayes.table import MAX_COLUMNS
from mlnb.ranking.network import Network
from mlnb.ranking.ranker import NO_BIASES, Ensemble, Ranker, Softmax
from mlnb.ranking.targets import Target
from mlnb.ranking.thresholds import THRESHOLDS, Outcome, Rule, Validation
from mlnb.ranking.ties import Tie

_ANY = -math.inf


def read_ranker(arrays: CheckedArrays, metadata: Any, width: int, label_count: int) -> Ranker:
    fitted = field_of(metadata, "ranker", dict)
    ensemble, has_biases = (
        field_of(fitted, "ensemble", dict),
        "label_biases" in metadata.get("extensions", ()),
    )
    return Ranker(
        _network(arrays, "ranker", fitted, width),
        Rule(*(field_of(fitted, name, float) for name in Rule._fields)),
        field_of(fitted, "documents", int),
        Ensemble(
            _network(arrays, "ranker.pretrained", ensemble, width),
            field_of(ensemble, "share", float),
            field_of(ensemble, "longest", int),
        ),
        _softmax(fitted),
        arrays.floats("ranker.label_biases", label_count, low=_ANY) if has_biases else NO_BIASES,
        field_of(fitted, "ranks_all_together", bool),
    )


def _network(arrays: CheckedArrays, name: str, metadata: Any, width: int) -> Network:
    output = arrays.floats(f"{name}.output_weights", low=_ANY)
    require(len(output) % LANES == 0, f"{name}.output_weights")
    return Network(
        arrays.floats(f"{name}.hidden_weights", width, len(output), low=_ANY),
        output,
        field_of(metadata, "output_bias", float),
        arrays.floats(f"{name}.lowest", width, low=_ANY),
        arrays.floats(f"{name}.highest", width, low=_ANY),
    )


def _softmax(owner: Any) -> Softmax:
    fields = field_of(owner, "softmax", dict)
    return Softmax(*(field_of(fields, name, kind) for name, kind in Softmax.__annotations__.items()))


def read_targets(
    arrays: CheckedArrays, extensions: Any, names: Sequence[str], width: int
) -> tuple[Target, ...]:
    """`width` is the number of the ranker's features, or 0 for a model without one."""
    if not names and "targets" not in extensions:
        return ()
    entries = field_of(extensions, "targets", list)
    require(len(entries) == len(names) + 1 > 1, "the list of targets", "does not fit the schema")
    targets = []
    for number, (name, entry) in enumerate(zip([*names, ""], entries, strict=True)):
        own = arrays.within(f"targets.{number}.")
        target = Target(
            name,
            field_of(entry, "required", bool),
            _softmax(entry),
            read_ranker(own, {"ranker": entry["ranker"]}, width, 0) if width and "ranker" in entry else None,
            read_validation(entry["validation"]) if "validation" in entry else None,
            [_tie(own, each, len(names)) for each in field_of(entry, "ties", list)],
        )
        targets.append(target)
    return tuple(targets)


def _tie(arrays: CheckedArrays, fields: Any, targets: int) -> Tie:
    other, lift = field_of(fields, "other", int), field_of(fields, "lift", float)
    require(other < targets and 0 < lift < 1, "a tie between targets")
    return Tie(other, arrays.numbers(f"ties.{other}", np.int64, None, 0, MAX_COLUMNS << 32), lift)


def read_validation(fields: Any) -> Validation:
    sizes = [field_of(fields, name, int) for name in ("documents", "true_labels", "first_right")]
    rows = [field_of(fields, "by_rule", list), *field_of(fields, "by_threshold", list)]
    require(sizes[0] and len(rows) == 1 + len(THRESHOLDS), "validation")
    narrow = field_of(fields, "narrow", list) if "narrow" in fields else []
    require(len(narrow) in (0, len(THRESHOLDS)), "validation")
    rows += narrow
    require(all(isinstance(row, list) and len(row) == len(Outcome._fields) for row in rows), "validation")
    require(all(type(count) is int and 0 <= count < 2**63 for row in rows for count in row), "validation")
    by_rule, *by_threshold = map(Outcome._make, rows)
    require(all(each.right <= each.given for each in by_threshold), "validation")
    outcomes = by_threshold[: len(THRESHOLDS)], by_threshold[len(THRESHOLDS) :] or ()
    return Validation._make([field_of(fields, "on_dev", bool), *sizes, by_rule, *outcomes])
