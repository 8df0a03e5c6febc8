"""Every label's figures, as an Arrow table and as CSV."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mlnb.arrays import padded
from mlnb.errors import UsageError
from mlnb.evaluation.measures.confusion import NONE, Confusions
from mlnb.evaluation.measures.label_rows import ratios
from mlnb.evaluation.scorecard import Scorecard
from mlnb.files import FilePath, atomic_write
from mlnb.io.writers import neutralised

_MISTAKES_LISTED = 3
# Where the comma is the decimal mark, spreadsheets split at semicolons, which the csv module leaves bare.
_NEEDS_QUOTES = re.compile(r'[",;\x00-\x1f]')


def check_per_label(per_label: object) -> None:
    if not isinstance(per_label, bool):
        raise UsageError(
            f'per_label is True or False, not {per_label!r}; the table is the result\'s "per_label"'
        )


def none_label(labels: Sequence[str]) -> str:
    """What to call the empty set, so that it differs from every label."""
    name = "(none)"
    while name in labels:
        name = f"({name})"
    return name


def label_table(
    card: Scorecard,
    confusions: Confusions,
    names: Sequence[str] | None = None,
    causes: Mapping[int, str] | None = None,
) -> pa.Table:
    """A row for each label, sorted, and a last one for "none". What is undefined or unknown is null."""
    labels, sets, none = card.labels(), card.sets, card.abstention
    count, nothing = len(labels), none_label(labels)
    order = sorted(range(count), key=labels.__getitem__)
    ids = [*order, NONE]

    def column(by_id: Any, last: int) -> Any:
        return np.append(padded(by_id, count, 0)[order], last)

    def texts(by_id: Sequence[str]) -> list[str]:
        return [*(by_id[label] for label in order), nothing]

    def shares(parts: Any, wholes: Any) -> pa.Array:
        return pa.array(ratios(parts, wholes), mask=wholes == 0)

    true, chosen = column(sets.true, none.unlabelled), column(sets.chosen, none.abstained)
    hits = column(sets.true_positives, none.rightly_abstained)
    unknown = np.append(np.full(count, not card.knows_training), True)
    by_label = confusions.by_label(_MISTAKES_LISTED)
    mistakes = [by_label.get(label, ()) for label in ids]
    columns = {
        "label": texts(labels),
        "name": texts(names or labels),
        "training_documents": pa.array(column(card.training_counts(count), 0), mask=unknown),
        "support": true,
        "predicted": chosen,
        "precision": shares(hits, chosen),
        "recall": shares(hits, true),
        "f1": shares(2 * hits, true + chosen),
        "mistaken_for": pa.array(
            [[nothing if given == NONE else labels[given] for given, _ in own] for own in mistakes],
            pa.list_(pa.string()),
        ),
        "mistaken_documents": pa.array(
            [[times for _, times in own] for own in mistakes], pa.list_(pa.int64())
        ),
    }
    if causes is not None:
        columns["cause"] = pa.array(list(map(causes.get, ids)), pa.string())
    return pa.table(columns)


def write_csv(table: pa.Table, path: FilePath) -> None:
    """As `predict --to csv` writes: `|` between a list's items, and no cell that a spreadsheet would run."""
    with atomic_write(path) as file:
        file.write((",".join(table.column_names) + "\n").encode())
        for batch in table.to_batches(10_000):
            lines = (",".join(map(_cell, row.values())) + "\n" for row in batch.to_pylist())
            file.write("".join(lines).encode())


def _cell(value: Any) -> str:
    if isinstance(value, list):
        value = "|".join(str(item).replace("|", "\\|") for item in value)
    if not isinstance(value, str):
        return "" if value is None else str(round(value, 4))
    cell = neutralised(value)
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
