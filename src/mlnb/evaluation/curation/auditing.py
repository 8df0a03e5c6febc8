"""The training rows whose labels look wrong or incomplete."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlnb.arrays import Array, Keys, Longs, row_numbers, sorted_distinct_rows
from mlnb.errors import DataError
from mlnb.evaluation.curation.held_out import Probabilities, folds_of, held_out_probabilities
from mlnb.evaluation.curation.limits import DEFAULT_ROWS, MOST_AUDITED, check_row_count
from mlnb.evaluation.curation.similarity import TfIdf
from mlnb.evaluation.curation.suspicion import Given, verdicts_of
from mlnb.io.batches import batches
from mlnb.io.column_names import ColumnNames, Names
from mlnb.model.learning import check_encoder, configuration_of
from mlnb.naive_bayes.examples import text_keys_of
from mlnb.records import Documents
from mlnb.reporting import log, progress
from mlnb.settings import Config, changed
from mlnb.state import TrainingConfiguration
from mlnb.strings import Strings
from mlnb.text.encoder import encoded
from mlnb.text.terms import Terms, terms_of
from mlnb.threads import thread_count

_SIMILAR_ROWS, _SNIPPET_CHARACTERS, _DUPLICATES_NAMED = 3, 100, 10
_LIST = pa.list_(pa.string())
_SIMILAR = pa.struct({"id": pa.string(), "similarity": pa.float64(), "labels": _LIST, "text": pa.string()})
_SCHEMA = pa.schema(
    {
        "id": pa.large_string(),
        "score": pa.float64(),
        **dict.fromkeys(["labels", "suggested", "add", "remove"], _LIST),
        "text": pa.large_string(),
        "duplicates": _LIST,
        "similar": pa.list_(_SIMILAR),
    }
)


class Examined(NamedTuple):
    """The rows that have words, and what models that never saw them say. Label ids index `labels`."""

    documents: Documents
    terms: Terms
    text_keys: Keys
    labels: list[str]
    given: Given
    found: Probabilities

    def labels_in(self, row: int, entries: Given | Probabilities, wanted: Array | None = None) -> list[str]:
        places = range(*np.searchsorted(entries.rows, [row, row + 1]))
        return [self.labels[entries.labels[at]] for at in places if wanted is None or wanted[at]]


def audit(
    documents: Any,
    labels: Any = None,
    *,
    text_column: Names = None,
    label_column: Names = None,
    id_column: str | None = None,
    n: int = DEFAULT_ROWS,
    preset: str | None = None,
    label_names: Any = None,
    hierarchy: Any = None,
    config: Config | None = None,
    threads: int | None = None,
    **settings: Any,
) -> pa.Table:
    """Up to `n` training rows whose labels look wrong or incomplete, worst first. Arguments are as `train`'s.

    The columns are `id`, `score`, the row's `labels`, the `suggested` ones, which of those to `add` and which
    to `remove`, `text`, the ids of `duplicates` that have other labels, and `similar` rows. It trains five
    models, and holds the documents in memory.

    >>> texts = [f"{word} {number}" for word in ("oak bark", "pike fin") for number in range(20)]
    >>> labels = [["tree"]] * 19 + [["fish"]] * 21
    >>> mlnb.audit(texts, labels, n=1).select(["id", "add", "remove"]).to_pylist()
    [{'id': '20', 'add': ['tree'], 'remove': ['fish']}]
    """
    check_row_count(n, MOST_AUDITED)
    documents = ColumnNames(text_column, label_column, id_column).of(documents, labels)
    configuration = configuration_of(preset, label_names, hierarchy, config, settings)
    # A model that abstains would suggest removing labels, and none in their place.
    configuration = configuration._replace(
        settings=changed(configuration.settings, {"precision": 0, "threshold": 0})
    )
    return findings(examine(documents, labels, configuration, thread_count(threads)), n)


def examine(documents: Any, labels: Any, configuration: TrainingConfiguration, threads: int) -> Examined:
    settings = configuration.settings
    check_encoder(settings)
    if not settings.ranker:
        log.info(
            f"the scores of the preset {settings.preset} are not probabilities, so it finds fewer errors than"
            " accurate, and seldom one label too many"
        )
    read = list(
        encoded(batches(documents, labels, purpose="train", threads=threads), settings, threads, True)
    )
    if not read:
        raise DataError("there are no documents to audit")
    whole = Documents.join(read)
    del read
    terms, _ = terms_of(whole.content, settings)
    if len(rows := np.flatnonzero(np.diff(terms.offsets))) < len(whole):
        log.warning(f"{whole.source}: left out {len(whole) - len(rows):,} of the rows for having no words")
        whole, terms = whole.take(rows), terms.take(rows)
    text_keys, names = text_keys_of(terms, whole.content), sorted({*whole.labels, *configuration.names})
    ids = {label: place for place, label in enumerate(names)}
    offsets, own = sorted_distinct_rows(
        row_numbers(whole.label_offsets),
        np.array([ids[label] for label in whole.labels], np.int64),
        len(whole),
    )
    found = held_out_probabilities(
        whole, folds_of(terms, text_keys, settings.seed), ids, configuration, threads
    )
    given = Given(row_numbers(offsets).astype(np.int64), own.astype(np.int64))
    return Examined(whole, terms, text_keys, names, given, found)


def findings(examined: Examined, n: int) -> pa.Table:
    documents, given, found = examined.documents, examined.given, examined.found
    scores, added, removed = verdicts_of(found, given, len(documents))
    suspects, copies = np.union1d(found.rows[added], given.rows[removed]), _disagreeing(examined)
    rows = _listed(suspects, copies, scores, n)
    log.info(f"{documents.source}: listed the {len(rows):,} most doubtful of {len(documents):,} rows")
    if copies:
        shown = len(copies.keys() & rows)
        log.info(f"of all rows, {len(copies):,} have a duplicate with other labels; {shown:,} are listed")
    ids, similarity, records = documents.row_ids(), TfIdf(examined.terms), list[dict[str, Any]]()
    for row in rows:
        progress("finding similar rows", len(records), len(rows))
        own = examined.labels_in(row, given)
        add, remove = examined.labels_in(row, found, added), examined.labels_in(row, given, removed)
        others = [
            other
            for labels, same in copies.get(row, {}).items()
            if list(labels) != own
            for other in same[:_DUPLICATES_NAMED]
        ]
        records.append(
            {
                "id": ids[row],
                "score": round(float(scores[row]), 4),
                "labels": own,
                "suggested": [label for label in own if label not in remove] + add,
                "add": add,
                "remove": remove,
                "text": _text_of(documents, row),
                "duplicates": [ids[other] for other in sorted(others)[:_DUPLICATES_NAMED]],
                "similar": _similar_rows(examined, ids, similarity, row),
            }
        )
    table = pa.Table.from_pylist(records, _SCHEMA)
    return table if isinstance(documents.content, Strings) else table.drop_columns("text")


# The rows that have one text, by their labels.
_Copies = dict[tuple[str, ...], list[int]]


def _disagreeing(examined: Examined) -> dict[int, _Copies]:
    """For each row whose text also stands with other labels, all the rows with that text."""
    _, texts, counts = np.unique(examined.text_keys, return_inverse=True, return_counts=True)
    by_text = defaultdict[int, _Copies](dict)
    for row in np.flatnonzero(counts[texts] > 1).tolist():
        by_text[texts[row]].setdefault(tuple(examined.labels_in(row, examined.given)), []).append(row)
    return {row: own for own in by_text.values() if len(own) > 1 for rows in own.values() for row in rows}


def _listed(suspects: Longs, copies: dict[int, _Copies], scores: Array, n: int) -> list[int]:
    """The worst rows. Duplicates that disagree are surely wrong somewhere, so they may take a quarter."""

    def worst_first(rows: Any) -> list[int]:
        return sorted(rows, key=lambda row: (-scores[row], row))

    reserved = worst_first(copies)[: n // 4]
    return worst_first(list(dict.fromkeys(reserved + worst_first({*suspects.tolist(), *copies})))[:n])


def _similar_rows(examined: Examined, ids: Strings, similarity: TfIdf, row: int) -> list[dict[str, Any]]:
    cosines = similarity.cosines(row)
    cosines[examined.text_keys == examined.text_keys[row]] = 0
    nearest = np.argpartition(-cosines, min(_SIMILAR_ROWS, len(cosines) - 1))[:_SIMILAR_ROWS].tolist()
    return [
        {
            "id": ids[other],
            "similarity": round(float(cosines[other]), 4),
            "labels": examined.labels_in(other, examined.given),
            "text": " ".join(_text_of(examined.documents, other)[:_SNIPPET_CHARACTERS].split()),
        }
        for other in sorted(nearest, key=lambda other: (-cosines[other], other))
        if cosines[other] > 0
    ]


def _text_of(documents: Documents, row: int) -> str:
    return documents.content[row] if isinstance(documents.content, Strings) else ""
