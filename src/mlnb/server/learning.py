"""Requests to learn: their bodies, their guards, and the reply with its undo."""

from typing import Any, Self

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json

from mlnb.errors import ModelError, OutputError, quoted
from mlnb.io.tables.labels import clean_label
from mlnb.reporting import log
from mlnb.server import limits
from mlnb.server.live_model import LiveModel
from mlnb.server.middleware import Access
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import DocumentId, Label, with_known_fields
from mlnb.server.workers import SerialWorker
from mlnb.update.edit import Changes
from mlnb.update.history import Correction, Corrections


class LearnDocument(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    id: DocumentId | None = Field(
        None, description="It replaces the documents with this id, and those with its content and no id."
    )
    text: str
    labels: list[Label] = Field(
        max_length=limits.LABELS, fail_fast=True, description="All its labels. Empty if none applies."
    )
    exact: bool = Field(True, description="Whether this very text then gets exactly these labels.")

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, body: Any) -> Any:
        return with_known_fields(body, cls.model_fields)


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
        if sum(len(each.labels) for each in self.documents) > limits.LEARNT_LABELS:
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


def _learn(live: LiveModel, asked: LearnRequest) -> dict[str, Any]:
    # They are spelt as the file readers would.
    documents = [
        Correction(
            each.text,
            list(filter(None, map(clean_label, each.labels))),
            (each.id or "").strip() or None,
            each.exact,
        )
        for each in asked.documents
    ]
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
        "undo": _undo(live.served.summary.name, entry, changes),
    }
    return {**reply, "warnings": warnings} if warnings else reply


def _undo(model: str, corrections: Corrections, changes: Changes) -> dict[str, Any] | None:
    """A request that forgets what this one stored, and stores again what it removed."""
    restored, replaced_by = [], {key: list[str | None]() for key in changes.ids}
    for removed in changes.predecessors:
        if removed.same_text_as is None:
            return None
        text = corrections.documents[removed.same_text_as].text
        fields = {"text": text, "labels": list(removed.labels), "exact": removed.is_exact}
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
    is_small = sum(len(str(each["text"])) for each in restored) <= limits.BODY_BYTES
    return body if is_small and len(to_json(body)) <= limits.BODY_BYTES else None
