"""Requests to learn: their bodies, their guards, and the reply with its undo."""

import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mlnb.corrections import Correction, corrections_in
from mlnb.errors import ModelError, OutputError, quoted
from mlnb.io.tables.labels import clean_label
from mlnb.records import Schema
from mlnb.reporting import log
from mlnb.server import limits
from mlnb.server.access import teacher_of
from mlnb.server.live_model import LiveModel
from mlnb.server.records import Record, as_table, find_columns, keys_of, read_by_schema
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import DocumentId, Label, ModelHash, invalid, with_known_fields
from mlnb.server.teaching import Teaching
from mlnb.server.workers import SerialWorker
from mlnb.update.history.recorder import USER_CHARACTERS, user_or_login

_Body = TypeVar("_Body", bound=BaseModel)
_ChangeNumber = Annotated[int, Field(ge=0, lt=1 << 53)]
_Scores = dict[Label, Annotated[float, Field(ge=0, le=1)]]


class LearnDocument(BaseModel):
    """Either `text` or `record`, and its labels. With neither, the stored record with this id gets them."""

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
    revision: _ChangeNumber | None = Field(
        None,
        description="The number of the latest change that the sender has seen, as /predict gives it."
        " If the record has a later one, the request gets 409.",
    )
    suggested: _Scores | None = Field(
        None,
        description="For the history: the suggested labels and their scores. By default, the model's answer.",
    )

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, body: Any) -> Any:
        suggested = body.get("suggested") if isinstance(body, dict) else None
        if isinstance(suggested, dict) and len(suggested) > limits.LABELS:
            raise ValueError(f"suggested takes at most {limits.LABELS:,} labels")
        return with_known_fields(body, cls.model_fields)

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if (self.text is None) == (self.record is None) and not self.is_stored:
            raise ValueError("give either text or record, or else the id and labels of a stored record")
        return self

    @property
    def is_stored(self) -> bool:
        return self.text is None and self.record is None and None not in (self.id, self.labels)


class LearnRequest(BaseModel):
    """Ids to forget and then documents to learn, or else changes to take back: all of it, or nothing."""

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
    user: str = Field(
        "",
        max_length=USER_CHARACTERS,
        description="Who makes the change, for the history. With `--users`, the token decides.",
    )
    revert: list[_ChangeNumber] = Field(
        default_factory=list,
        max_length=limits.TEXTS,
        fail_fast=True,
        description="The numbers of changes to take back.",
    )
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
        if not (self.documents or self.forget or self.revert):
            raise ValueError("there is nothing to do: give documents or forget, or else revert")
        if any(stored := [each.is_stored for each in self.documents]) and (self.forget or not all(stored)):
            raise ValueError("documents without a text or a record go in a request of their own")
        if self.revert and (self.documents or self.forget):
            raise ValueError("revert goes without documents and forget")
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
    changes: list[int] = Field(description="The numbers of its changes in the history.")
    hash: ModelHash
    undo: dict[str, Any] | None = Field(
        description="A body for /learn that takes this request back. Null if it forgot a document."
    )
    warnings: list[str] = Field(
        default_factory=list, description="Present if, say, an id to forget is unknown."
    )


LEARNING_REFUSALS = 401, 403, 404, 408, 409, 413, 415, 422, 503, 507


class Learner:
    """What /learn and Annif's route share."""

    def __init__(self, registry: ModelRegistry) -> None:
        self._registry, self._worker = registry, SerialWorker("mlnb-learner")

    async def body_of(self, request: Request) -> bytes:
        """The body of a request that may teach."""
        teacher_of(request)
        # No page can send this type to another origin unless a preflight allows it.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "send the header Content-Type: application/json")
        return await request.body()

    async def parsed(self, request: Request, kind: type[_Body]) -> _Body:
        """`body_of`, checked against its schema."""
        try:
            return kind.model_validate_json(await self.body_of(request))
        except ValidationError as error:
            raise invalid(error) from None

    async def learn(self, request: Request, asked: LearnRequest) -> dict[str, Any]:
        """The reply, shaped as LearnReply."""
        asked.user = teacher_of(request, asked.user)
        live = self._registry.find_live(asked.model)
        self._registry.require_ready()
        return await self._worker.run(lambda: _learn(live, asked))


def corrections_of(documents: Sequence[LearnDocument], schema: Schema) -> list[Correction]:
    """The documents, with their ids and labels spelt as the file readers would."""
    records, corrections = _read_records(documents, schema), []
    for document, read, own in zip(documents, records, _own_labels(documents, schema), strict=True):
        given = list(filter(None, map(clean_label, document.labels or ())))
        starts = (f"{target}=" for target in schema.targets)
        answered = tuple(start for start in starts if any(label.startswith(start) for label in given))
        corrections.append(
            read._replace(
                text=read.text if document.text is None else document.text,
                title=read.title if document.text is None else None,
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
    teaching = Teaching(
        corrections_of(asked.documents, live.served.state.schema),
        [each.strip() for each in asked.forget],
        {clean_label(label): " ".join(name.split()) for label, name in asked.label_names.items()},
        user_or_login(asked.user),
        {place: each.revision for place, each in enumerate(asked.documents) if each.revision is not None},
        {place: each.suggested for place, each in enumerate(asked.documents) if each.suggested is not None},
        asked.revert,
        any(each.is_stored for each in asked.documents),
    )
    try:
        done, warnings = live.teach(teaching)
    except (OutputError, ModelError) as error:
        # The cause names paths, which are the operator's business.
        log.warning(f"{error}; refused a correction")
        is_plain = isinstance(error.__cause__, sqlite3.OperationalError)
        cause = error.__cause__ if is_plain else getattr(error.__cause__, "strerror", "see the server's log")
        raise HTTPException(507, f"the history cannot be written ({cause}), so nothing has changed") from None
    warnings = [f"forget: no document has the id {quoted(each)}" for each in done.unknown_ids] + warnings
    undo = {"model": live.served.summary.name, "user": asked.user, "revert": list(done.numbers)}
    reply: dict[str, Any] = {
        "added": done.added,
        "replaced": done.replaced,
        "forgotten": done.forgotten,
        "new_labels": list(done.new_labels),
        "dropped_labels": list(done.dropped_labels),
        "ids": list(done.ids),
        "changes": list(done.numbers),
        "hash": live.served.summary.hash,
        "undo": undo if done.numbers and done.can_be_reverted else None,
    }
    return {**reply, "warnings": warnings} if warnings else reply
