"""Requests to learn: their bodies, their guards, and the reply with its undo."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json

from mlnb.errors import ModelError, OutputError, quoted
from mlnb.io.tables.labels import clean_label
from mlnb.records import Schema
from mlnb.reporting import log
from mlnb.server import limits
from mlnb.server.live_model import LiveModel
from mlnb.server.middleware import Access
from mlnb.server.records import Record, as_table, find_columns, keys_of, read_by_schema
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import DocumentId, Label, invalid, with_known_fields
from mlnb.server.workers import SerialWorker
from mlnb.update.edit import Changes
from mlnb.update.history import Correction, Corrections, corrections_in

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class LearnDocument(BaseModel):
    """Either `text` or `record`, and its labels."""

    model_config = ConfigDict(strict=True, extra="forbid")

    id: DocumentId | None = Field(
        None, description="It replaces the documents with this id, and those with its content and no id."
    )
    text: str | None = None
    record: dict[str, Any] | None = Field(None, description="A row with the columns of the model's `schema`.")
    labels: Annotated[list[Label], Field(max_length=limits.LABELS, fail_fast=True)] | None = Field(
        None,
        description="Empty if none applies. A record's target columns add the targets that these lack."
        " If this is left out, the record must have all the model's label and target columns.",
    )
    exact: bool = Field(True, description="Whether this very text then gets exactly these labels.")

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, body: Any) -> Any:
        return with_known_fields(body, cls.model_fields)

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if (self.text is None) == (self.record is None):
            raise ValueError("give either text or record")
        return self


class LearnRequest(BaseModel):
    """Documents to learn, ids to forget, or both. Applied whole or not at all, and forgetting first."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        json_schema_extra={
            "examples": [
                # No id: trying the example would replace the real document that has it.
                {"documents": [{"text": "How long should dough rise?", "labels": ["bread"]}]}
            ]
        },
    )

    model: str | None = Field(None, description="The model's name. Needed when there are several.")
    documents: list[LearnDocument] = Field(default_factory=list, max_length=limits.TEXTS, fail_fast=True)
    forget: list[DocumentId] = Field(
        default_factory=list,
        max_length=limits.FORGOTTEN_IDS,
        fail_fast=True,
        description="The ids of documents to remove.",
    )
    label_names: dict[Label, Label] = Field(
        default_factory=dict, description="A name for each label that this request makes."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, body: Any) -> Any:
        names = body.get("label_names") if isinstance(body, dict) else None
        # Before pydantic describes what is wrong with each.
        if isinstance(names, dict) and len(names) > limits.LEARNT_LABELS:
            raise ValueError(f"label_names takes at most {limits.LEARNT_LABELS:,} names")
        return with_known_fields(body, cls.model_fields)

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.documents or self.forget):
            raise ValueError("there is nothing to do: give documents or forget")
        if sum(len(each.labels or ()) for each in self.documents) > limits.LEARNT_LABELS:
            raise ValueError(f"the documents may have at most {limits.LEARNT_LABELS:,} labels in all")
        return self


class LearnReply(BaseModel):
    added: int
    replaced: int
    forgotten: int
    new_labels: list[str]
    dropped_labels: list[str]
    ids: list[str] = Field(description="Each document's id. One without gets `text-` and a hash.")
    undo: dict[str, Any] | None = Field(
        description="A body for /learn that takes this request back. Null if it removed a document whose"
        " text the server does not have, or if that body would be over the limits."
    )
    warnings: list[str] = Field(
        default_factory=list, description="Present if, say, an id to forget is unknown."
    )


LEARNING_REFUSALS = 401, 403, 404, 408, 413, 415, 422, 503, 507


class Learner:
    """What /learn and Annif's route share."""

    def __init__(self, registry: ModelRegistry, access: Access) -> None:
        self._registry, self._access, self._worker = registry, access, SerialWorker("mlnb-learner")

    async def body_of(self, request: Request) -> bytes:
        """The body of a request that may teach."""
        if not self._registry.learns:
            raise HTTPException(403, "this server does not learn: start mlnb serve with --learn")
        if not self._access.may_teach(request.headers):
            raise HTTPException(
                403,
                "a page of another origin may not teach; if it is yours, start mlnb serve with --cors ORIGIN",
            )
        # No page can send this type to another origin unless a preflight allows it.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "send the header Content-Type: application/json")
        return await request.body()

    async def learn(self, asked: LearnRequest) -> dict[str, Any]:
        """The reply, shaped as LearnReply."""
        live = self._registry.find_live(asked.model)
        self._registry.require_ready()
        return await self._worker.run(lambda: _learn(live, asked))


def _corrections(documents: Sequence[LearnDocument], schema: Schema) -> list[Correction]:
    """The documents, with their ids and labels spelt as the file readers would."""
    records, corrections = _read_records(documents, schema), []
    for document, read, own in zip(documents, records, _own_labels(documents, schema), strict=True):
        given = list(filter(None, map(clean_label, document.labels or ())))
        starts = (f"{target}=" for target in schema.targets)
        answered = tuple(start for start in starts if any(label.startswith(start) for label in given))
        corrections.append(
            read._replace(
                text=read.text if document.text is None else document.text,
                labels=given + [label for label in own if not label.startswith(answered)],
                id=(document.id or "").strip() or read.id,
                is_exact=document.exact,
            )
        )
    if any(each.record for each in documents):
        _check_limits(corrections)
    return corrections


def _check_limits(corrections: Sequence[Correction]) -> None:
    """Ids and labels that came in records have the limits of those beside them."""
    documents = [{"id": each.id, "text": "", "labels": each.labels} for each in corrections]
    try:
        LearnRequest.model_validate({"documents": documents})
    except ValidationError as error:
        raise invalid(error) from None


def _read_records(documents: Sequence[LearnDocument], schema: Schema) -> list[Correction]:
    """Each document's record without its labels. A time, a weight or a group may be left out."""
    if not (given := [each.record for each in documents if each.record is not None]):
        return [Correction("", ())] * len(documents)
    records, keys = iter(as_table(given, schema)), keys_of(given)
    # A text gets a blank row, so that a message has the right row's number.
    rows = [dict.fromkeys(keys) if each.record is None else next(records) for each in documents]
    optional = {"time_column": schema.time, "weight_column": schema.weight, "group_column": schema.group}
    found = find_columns(optional.values(), keys)
    named = {option: column for option, column in optional.items() if column in found}
    return corrections_in(read_by_schema(rows, schema, "predict", **named))


def _own_labels(documents: Sequence[LearnDocument], schema: Schema) -> list[Sequence[str]]:
    """The labels in each record's own columns. With `labels` beside it, only its targets are read."""
    columns, rows = (*schema.labels, *schema.targets), list[Record]()
    for place, document in enumerate(documents):
        record, is_alone = document.record or {}, document.labels is None
        found = find_columns(columns if is_alone else schema.targets, record)
        missing = [column for column in columns if column not in found]
        if is_alone and ((missing and schema.is_strict) or not found):
            remedy = f", or a record with the column {quoted(missing[0])}" if columns else ""
            raise HTTPException(422, f"documents.{place}.labels: give the labels{remedy}")
        rows.append({key: record[key] for key in found.values()})
    if not any(rows):
        return [()] * len(rows)
    found = find_columns(columns, keys_of(rows))
    labels, targets = (tuple(filter(found.__contains__, own)) for own in (schema.labels, schema.targets))
    alone = replace(schema, fields=(), labels=labels, targets=targets, time=None, weight=None, group=None)
    blank = dict.fromkeys([*(schema.texts or ["text"]), *found.values()])
    batch = read_by_schema([{**blank, **row} for row in rows], alone, "evaluate")
    if len(batch) < len(rows):
        raise HTTPException(422, "a record's annotation is marked as rejected: leave that record out")
    return [each.labels for each in corrections_in(batch)]


def _learn(live: LiveModel, asked: LearnRequest) -> dict[str, Any]:
    schema = live.served.state.schema
    documents = _corrections(asked.documents, schema)
    names = {clean_label(label): " ".join(name.split()) for label, name in asked.label_names.items()}
    try:
        (_, changes, entry, unknown_ids), warnings = live.learn(
            documents, [each.strip() for each in asked.forget], names
        )
    except (OutputError, ModelError) as error:
        # The cause names paths, which are the operator's business.
        log.warning(f"{error}; refused a correction")
        cause = getattr(error.__cause__, "strerror", None) or "see the server's log"
        raise HTTPException(507, f"the journal cannot be written ({cause}), so nothing has changed") from None
    warnings = [f"forget: no document has the id {quoted(each)}" for each in unknown_ids] + warnings
    reply: dict[str, Any] = {
        "added": changes.added,
        "replaced": changes.replaced,
        "forgotten": changes.forgotten,
        "new_labels": list(changes.new_labels),
        "dropped_labels": list(changes.dropped_labels),
        "ids": list(changes.ids),
        "undo": _undo(live.served.summary.name, schema, entry, changes),
    }
    return {**reply, "warnings": warnings} if warnings else reply


def _content_of(document: Correction, schema: Schema) -> dict[str, Any]:
    """The `text` or the `record` that is read as this document's content."""
    time = None if document.time is None else (_EPOCH + timedelta(document.time)).isoformat()
    rest = {schema.time: time, schema.weight: document.weight, schema.group: document.group or None}
    record: dict[str, Any] = {column: value for column, value in rest.items() if column and value is not None}
    if not (record or document.fields):
        return {"text": document.text}
    for column in schema.fields:
        start = f"{column}="
        record[column] = [value.removeprefix(start) for value in document.fields if value.startswith(start)]
    first, *others = schema.texts or ["text"]
    return {"record": {first: document.text, **dict.fromkeys(others), **record}}


def _undo(model: str, schema: Schema, corrections: Corrections, changes: Changes) -> dict[str, Any] | None:
    """A request that forgets what this one stored, and stores again what it removed."""
    restored, characters, replaced_by = [], 0, {key: list[str | None]() for key in changes.ids}
    for removed in changes.predecessors:
        if removed.same_text_as is None:
            return None
        successor = corrections.documents[removed.same_text_as]
        characters += len(successor.text) + sum(map(len, successor.fields))
        if characters > limits.BODY_BYTES:
            return None
        time = None if math.isnan(removed.time) else removed.time
        content = _content_of(successor._replace(time=time, weight=removed.weight), schema)
        fields = {**content, "labels": list(removed.labels), "exact": removed.is_exact}
        restored.append(fields if removed.id is None else {"id": removed.id, **fields})
        replaced_by[changes.ids[removed.same_text_as]].append(removed.id)
    # A document that its one predecessor will replace needs no forgetting, which would bring on a checkpoint.
    given = {each.id for each in corrections.documents}
    forget = [
        key
        for key, earlier in replaced_by.items()
        if earlier != [key] and (key in given or earlier != [None])
    ]
    body = {"model": model, "documents": restored, "forget": forget}
    try:
        LearnRequest.model_validate(body)
    except ValidationError:
        return None
    return body if len(to_json(body)) <= limits.BODY_BYTES else None
