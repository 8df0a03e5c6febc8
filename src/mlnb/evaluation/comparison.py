"""Two models on the same documents."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mlnb.evaluation.measures.bootstrap import MAIN_MEASURES, intervals
from mlnb.evaluation.run import Run

_LISTED = 10


def compared(run: Run, other: Run, scores: Mapping[str, float]) -> dict[str, Any]:
    """The other's main measures, `run`'s `scores` less those, and the labels that gained and lost most."""
    theirs = other.card.sets.scores() | other.card.ranks.scores()
    result: dict[str, Any] = {f"against_{name}": theirs[name] for name in MAIN_MEASURES}
    result |= {f"difference_{name}": scores[name] - theirs[name] for name in MAIN_MEASURES}
    own, others = run.card.bootstrap.resampled(), other.card.bootstrap.resampled()
    result |= intervals({f"difference_{name}": own[name] - others[name] for name in MAIN_MEASURES})
    return result | _changed_labels(run, other)


def difference_rows(scores: Mapping[str, float]) -> list[list[str]]:
    """For each main measure: its name, both values, the difference with its interval, and a verdict."""
    rows = []
    for name in MAIN_MEASURES:
        difference, low, high = (scores[f"{end}difference_{name}"] for end in ("", "low_", "high_"))
        verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
        values = f"{scores[name]:.4f}", f"{scores[f'against_{name}']:.4f}"
        rows.append([name, *values, f"{difference:+.4f} ({low:+.4f} to {high:+.4f})", verdict])
    return rows


def _changed_labels(run: Run, other: Run) -> dict[str, pa.Table]:
    ids = np.flatnonzero(run.card.sets.true)
    labels, names = (np.array(texts, object)[ids] for texts in (run.card.labels(), run.names()))
    support, f1 = run.card.sets.true[ids], run.card.sets.label_f1()[ids]
    their_f1 = other.card.sets.label_f1()[other.card.ids_of(labels)]
    table = pa.table({"label": labels, "name": names, "support": support, "f1": f1, "against_f1": their_f1})
    # Weighted, or labels of one document, whose F1 jumps between 0 and 1, would fill both lists.
    gains = (f1 - their_f1) * support
    changes = {"gained": gains, "lost": -gains}
    return {
        name: table.take(np.argsort(-change, kind="stable")[: min(_LISTED, np.count_nonzero(change > 0))])
        for name, change in changes.items()
    }
