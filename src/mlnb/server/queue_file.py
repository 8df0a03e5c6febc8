"""A review queue's file: its records as /predict and /learn take them, and their keys."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from mlnb.arrays import Bools, Keys, Longs
from mlnb.corrections import Correction, RecordKeys, corrections_in
from mlnb.errors import DataError, quoted
from mlnb.io.batches import batches
from mlnb.io.corpus import Corpus
from mlnb.io.streams import display_name
from mlnb.io.tables.columns import TEXT_NAMES, column_key
from mlnb.naive_bayes.examples import GIVEN_ID, Identities, text_keys_of
from mlnb.records import Documents, Schema
from mlnb.reporting import captured, log
from mlnb.server import limits
from mlnb.server.limits import QueueLimits
from mlnb.server.records import read_by_schema
from mlnb.state import ModelState
from mlnb.strings import Strings
from mlnb.text.content import content_keys_of
from mlnb.text.terms import identifying_terms, terms_of_records
from mlnb.update.history.versions import keys_in, stored_at
from mlnb.update.store import rows_with_ids

# A reader would take such a cell for several values.
_LIKE_A_LIST = re.compile(r"^[\[{(]|[|;]")
_IDS_COMPARED = 1000
_ID_REMEDIES = "name the ids with --id-column; otherwise give other ids, or add --id-column none"


class QueueFile:
    """The file's distinct records, in its order. It is read once, by the model's schema."""

    def __init__(self, corpus: Corpus, state: ModelState, most: QueueLimits) -> None:
        self.name, self._schema = display_name(corpus.paths[0]), state.schema
        items, identities = zip(*self._read(corpus, state, most), strict=True)
        self._items, self._identities = Strings.join(items), Identities.join(identities)
        distinct = self._distinct_rows(trusts_ids=corpus.id_column is not None)
        if copies := len(self._items) - len(distinct):
            log.info(f"{self.name}: left out {copies:,} rows that repeat a record")
            self._items, self._identities = self._items.take(distinct), self._identities.take(distinct)
        self.keys = _record_keys(self._identities)
        # By a record's key.
        self.rows = {key: row for row, key in enumerate(self.keys.tolist())}
        if corpus.id_column is None:
            self._check_ids(state)

    def __len__(self) -> int:
        return len(self._items)

    def item(self, row: int) -> dict[str, Any]:
        """The record, with its `id` and its `position` in the file."""
        return dict(from_json(self._items[row]))

    def documents(self, rows: Longs) -> Documents:
        return _as_sent([from_json(each)["record"] for each in self._items.listed(rows)], self._schema)

    def rows_corrected_by(self, keys: RecordKeys) -> list[int]:
        """The records with this correction's content, and its id or none."""
        # A record without an id takes that of a stored one with its content.
        rows = [self.rows[keys.content]] if keys.content in self.rows else []
        if keys.has_id and (row := self.rows.get(keys.id_key)) is not None:
            own = self._identities
            queued = keys._replace(text_key=int(own.text_keys[row]), content_key=int(own.content_keys[row]))
            rows += [row] * keys.has_content_of(queued)
        return rows

    def among(self, erased: Sequence[RecordKeys]) -> Bools:
        """Which records have the content of one of these, or its id and its words."""
        contents = np.array([each.content for each in erased], np.uint64)
        named = np.array([each.id_key ^ each.text_key for each in erased if each.has_id], np.uint64)
        own = self._identities
        # An older format knew a record only by its words, or only by its id.
        has_content = np.isin([own.content_keys, own.text_keys, self.keys], contents).any(axis=0)
        return has_content | np.isin(self.keys ^ own.text_keys, named)

    def _read(
        self, corpus: Corpus, state: ModelState, most: QueueLimits
    ) -> Iterator[tuple[Strings, Identities]]:
        corpus, count, size = replace(corpus, model_schema=state.schema, whole_records=True), 0, 0
        for batch in batches(corpus, purpose="predict"):
            batch.check_kind(is_text=True)
            if not (items := list(_items_in(batch, state.schema))):
                continue
            encoded = Strings.of(map(self._encoded, items))
            count, size = count + len(items), size + len(encoded.data)
            if count > most.records or size > most.bytes:
                raise DataError(
                    f"{self.name}: a queue takes at most {most.records:,} records and {most.bytes:,} bytes;"
                    " divide the file"
                )
            # The keys are those that /learn will find in these very records.
            sent, ids = (
                _as_sent([each["record"] for each in items], state.schema),
                [each["id"] for each in items],
            )
            terms = identifying_terms(terms_of_records(sent, state.settings), state.settings)
            keys = text_keys_of(terms, sent.content), content_keys_of(sent)
            has_id = np.array(list(map(bool, ids)), np.bool_)
            yield encoded, Identities.of(Strings.of(each or "" for each in ids), has_id, *keys)
        if not count:
            raise DataError(f"{self.name}: there is no record for the queue")

    def _encoded(self, item: Mapping[str, Any]) -> str:
        encoded = to_json(item)
        if len(encoded) > limits.QUEUED_RECORD_BYTES or len(item["id"] or "") > limits.ID_CHARACTERS:
            raise DataError(
                f"{self.name}, row {item['position']}: a queue's record has at most"
                f" {limits.QUEUED_RECORD_BYTES:,} bytes, and its id {limits.ID_CHARACTERS:,} characters"
            )
        return encoded.decode()

    def _distinct_rows(self, trusts_ids: bool) -> Longs:
        """The first row of each record. Of an id with several contents, the first with the last content."""
        keys, contents = _record_keys(self._identities), self._identities.content_keys
        has_id = self._identities.have(GIVEN_ID)
        _, from_the_end, groups = np.unique(keys[::-1], return_index=True, return_inverse=True)
        lasts = (len(keys) - 1 - from_the_end)[groups][::-1]
        is_current = contents == contents[lasts]
        if not (trusts_ids or is_current.all()):
            earlier = int(is_current.argmin())
            first, last = self.item(earlier), self.item(int(lasts[earlier]))
            raise DataError(
                f"{self.name}: rows {first['position']} and {last['position']} have the id"
                f" {quoted(first['id'])} and differ; if the later is to replace the earlier, {_ID_REMEDIES}"
            )
        rows = np.flatnonzero(is_current & (has_id | ~np.isin(contents, contents[has_id])))
        return np.sort(rows[np.unique(keys[rows], return_index=True)[1]])

    def _check_ids(self, state: ModelState) -> None:
        """Ask about ids that seem to be another numbering: saving would replace the model's records."""
        known = rows_with_ids(state.store, self.keys[self._identities.have(GIVEN_ID)])
        stored = stored_at(state.store, known[:: len(known) // _IDS_COMPARED + 1])
        rows = np.array([self.rows[each.keys.record] for each in stored], np.int64)
        own = keys_in(self._identities.take(rows))
        others = [each for each, keys in zip(stored, own, strict=True) if not each.keys.has_content_of(keys)]
        if 2 * len(others) > len(stored):
            raise DataError(
                f"{self.name}: the model has ids such as {quoted(others[0].document.id)} with other content;"
                f" if the queue's records are to replace those, {_ID_REMEDIES}"
            )


def _record_keys(identities: Identities) -> Keys:
    return np.where(identities.have(GIVEN_ID), identities.id_keys, identities.content_keys)


def _as_sent(records: Sequence[Mapping[str, Any]], schema: Schema) -> Documents:
    # Reading the file has given any warnings.
    with captured():
        return read_by_schema(records, schema)


def _items_in(batch: Documents, schema: Schema) -> Iterator[dict[str, Any]]:
    """The rows that have content. A bad row that was skipped has lost its text, but not its columns."""
    columns = {name: list(texts) for name, texts in _text_columns(batch, schema).items()}
    for row, document in enumerate(corrections_in(batch)):
        texts = {name: own[row] for name, own in columns.items()}
        if document.text.strip() or (document.fields and not "".join(texts.values()).strip()):
            record = texts | _other_columns(document, schema)
            yield {"position": batch.first_row + row, "id": document.id, "record": record}


def _text_columns(batch: Documents, schema: Schema) -> Mapping[str, Strings]:
    """The texts under the names by which the model reads them, and apart where the file's columns allow."""
    assert isinstance(batch.content, Strings)
    # The reader of JSON also gives the columns that later records might have.
    found, blank = set(map(column_key, batch.schema.texts)), Strings.blank(len(batch))
    given = {name: own for name, own in batch.kept_columns.items() if name in found or len(own.data)}
    if not schema.texts:
        is_usual = given and given.keys() <= {*TEXT_NAMES}
        return {} if schema.fields else given if is_usual else {"text": batch.content}
    if given and given.keys() <= set(map(column_key, schema.texts)):
        return {name: given.get(column_key(name), blank) for name in schema.texts}
    if len(given) == len(schema.texts):
        return dict(zip(schema.texts, given.values(), strict=True))
    return dict.fromkeys(schema.texts, blank) | {schema.texts[-1]: batch.content}


def _other_columns(document: Correction, schema: Schema) -> dict[str, Any]:
    """The fields, time, weight and group, spelt so that they read alike without the rest of the file."""
    columns = dict[str, Any]()
    for name in schema.fields:
        values = [each[len(name) + 1 :] for each in document.fields if each.startswith(f"{name}=")]
        is_list = len(values) > 1 or any(map(_LIKE_A_LIST.search, values))
        columns[name] = values if is_list else "".join(values)
    if schema.time and document.time is not None:
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(document.time * 86_400))
        columns[schema.time] = str(moment).removesuffix(" 00:00:00")
    if schema.weight and document.weight is not None:
        columns[schema.weight] = document.weight
    if schema.group and document.group:
        columns[schema.group] = document.group
    return columns
