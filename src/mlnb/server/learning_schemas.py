"""The bodies of /learn."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from mlnb.server import limits
from mlnb.server.schemas import DocumentId, Label, with_known_fields


class LearnDocument(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    id: DocumentId | None = Field(
        None, description="It replaces the documents with this id; without one, those with the same text."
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
