"""A list with a score for each of a record's labels, as classifiers write it beside them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mlnb.errors import quoted
from mlnb.io.tables.columns import Columns, column_key
from mlnb.io.tables.label_check import flags
from mlnb.io.tables.labels import is_denied

_KEY = re.compile("(label_)?(scores?|confidences?|probs?|probabilit(y|ies))")


class ScoreList(NamedTuple):
    """The key of the scores, and the question to ask about a low one, if its label may still be meant."""

    key: str
    question: str | None

    @classmethod
    def beside_labels(cls, sample: Sequence[Mapping[str, Any]], columns: Columns) -> "ScoreList | None":
        """The list that the first records have, unless they are mlnb's predictions, which are chosen."""
        if len(columns.labels) != 1:
            return None
        name = columns.names[columns.source(columns.labels[0])]
        rows = [row for row in sample if isinstance(row.get(name), list) and row[name]]
        if not rows or isinstance(rows[0][name][0], dict):
            return None
        first = rows[0]
        keys = [key for key in first if _KEY.fullmatch(column_key(key)) and isinstance(first[key], list)]
        if not keys or keys[0] == name or len(first[keys[0]]) != len(first[name]):
            return None
        # Where all rows rank the same labels, only the scores tell them apart.
        are_alike = len({frozenset(map(str, row[name])) for row in rows}) == 1
        if columns.labels[0] in columns.dotted or (are_alike and len(rows) > 1 and len(first[name]) > 1):
            return cls(keys[0], None)
        if list(first)[:3] == ["id", "labels", "scores"]:
            return None
        likely, every = (flags("--label-column", [f"{name}.>={least}"]) for least in (0.5, 0))
        return cls(keys[0], f"give {likely} to leave such labels out, or {every} to learn them")

    def paired(self, labels: Any, record: Mapping[str, Any]) -> Any:
        """The record's labels as objects with their scores. Raises ValueError, with the cause."""
        if not isinstance(scores := record.get(self.key), list) or not (labels or scores):
            return labels
        if not isinstance(labels, list) or len(labels) != len(scores):
            raise ValueError(f"{quoted(self.key)} does not have one score for each label")
        pairs = [{"label": label, "score": score} for label, score in zip(labels, scores, strict=True)]
        if self.question and any(map(is_denied, pairs)):
            raise ValueError(f"{quoted(self.key)} gives a label less than 0.5; {self.question}")
        return pairs
