"""The bodies of mlnb's own routes."""

from collections.abc import Collection
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from mlnb.predictions import Explanation
from mlnb.server import limits

# To JSON, 5.0 is the integer 5. Strings and booleans stay refused.
_WHOLE = BeforeValidator(lambda value: int(value) if type(value) is float and value.is_integer() else value)
_LabelCount = Annotated[int, Field(ge=1, le=limits.LABELS), _WHOLE]
Label = Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)]
DocumentId = Annotated[str, Field(max_length=limits.ID_CHARACTERS)]
Language = Annotated[str, Field(max_length=limits.LANGUAGE_CHARACTERS)]
_Labels = Annotated[tuple[Label, ...], Field(max_length=limits.LISTED_LABELS, fail_fast=True, strict=False)]


class Options(NamedTuple):
    """Keywords of `predict_batches`. Requests that agree on them can share a call."""

    top_k: int | None = None
    threshold: float | None = None
    min_labels: int | None = None
    max_labels: int | None = None
    only: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    explain: bool = False
    language: str | None = None


_options_in = attrgetter(*Options._fields)


def with_known_fields(body: Any, fields: Collection[str]) -> Any:
    """Refuse the first unknown field. pydantic would describe them all, and could stall the server."""
    for name in body if isinstance(body, dict) else ():
        if name not in fields:
            raise ValueError(f"unknown field {name[:80]!r}; the fields are {', '.join(fields)}")
    return body


class PredictRequest(BaseModel):
    """Either `text` or `texts`, and the options of `mlnb predict`."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        json_schema_extra={"examples": [{"text": "How long should dough rise?", "top_k": 3}]},
    )

    text: str | None = Field(None, description="One text.")
    texts: Annotated[list[str], Field(max_length=limits.TEXTS, fail_fast=True)] | None = Field(
        None, description="Several texts."
    )
    id: DocumentId | None = Field(None, description="With `text`: an id, to be given back.")
    ids: Annotated[list[DocumentId], Field(max_length=limits.TEXTS, fail_fast=True)] | None = Field(
        None, description="With `texts`: an id for each."
    )
    model: str | None = Field(None, description="The model's name. Needed when there are several.")
    top_k: _LabelCount | None = Field(None, description="Give the best labels, not the chosen set.")
    threshold: float | None = Field(None, ge=0, le=1, description="Give the labels that score at least this.")
    min_labels: Annotated[int, Field(ge=0, le=limits.MIN_LABELS), _WHOLE] | None = Field(
        None, description="The fewest labels to give; 0 lets the model abstain."
    )
    max_labels: _LabelCount | None = Field(None, description="The most labels to give.")
    only: _Labels | None = Field(None, description="Give only these labels and their subtrees.")
    exclude: _Labels | None = Field(None, description="Never give these labels or their subtrees.")
    explain: bool = Field(False, description="Say which words and training documents speak for each label.")
    language: Language | None = Field(None, description="Give the names in this language of the vocabulary.")

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, body: Any) -> Any:
        return with_known_fields(body, _FIELDS)

    @model_validator(mode="after")
    def _has_texts(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("give either text or texts")
        if (self.id is not None and self.text is None) or (self.ids is not None and self.texts is None):
            raise ValueError("id goes with text, and ids with texts")
        if self.ids is not None and len(self.ids) != len(self.all_texts()):
            raise ValueError(f"there are {len(self.ids):,} ids for {len(self.all_texts()):,} texts")
        return self

    def all_ids(self) -> list[str] | None:
        return [self.id] if self.id is not None else self.ids

    def all_texts(self) -> list[str]:
        return [self.text] if self.text is not None else self.texts or []

    def options(self) -> Options:
        return Options._make(_options_in(self))


_FIELDS = tuple(PredictRequest.model_fields)


class Prediction(BaseModel):
    id: str = Field(default_factory=str, description="Present if the request has `id` or `ids`.")
    labels: list[str] = Field(description="Best first.")
    scores: list[float] = Field(description="Above 0, and at most 1.")
    names: list[str] = Field(default_factory=list, description="Present if the model has label names.")
    notations: list[str] = Field(
        default_factory=list, description="Present if its vocabulary has any; empty for a label without one."
    )
    explanations: list[Explanation] = Field(default_factory=list, description="Present with `explain`.")


class PredictReply(BaseModel):
    predictions: list[Prediction] = Field(description="One for each text, in order.")
    warnings: list[str] = Field(
        default_factory=list, description="Present if the model lacks some labels of `only` or `exclude`."
    )


class ModelSummary(BaseModel):
    name: str = Field(description="The file's name without its extension.")
    preset: str
    labels: int
    documents: int = Field(description="How many it was trained on.")
    modified: str = Field(description="When the file in service was written, in ISO 8601.")
    learns: bool = Field(description="Whether the server takes corrections.")


class ModelList(BaseModel):
    models: list[ModelSummary]


class FoundLabel(BaseModel):
    label: str
    name: str = Field(description="Its first name, or else the label.")


class LabelList(BaseModel):
    labels: list[FoundLabel] = Field(description="Best first.")


class Health(BaseModel):
    status: Literal["ready"]


def request_body(body: type[BaseModel], media_type: str) -> dict[str, Any]:
    """OpenAPI for a route that reads its body itself."""
    schema = body.model_json_schema()
    schema = _inlined(schema, schema.pop("$defs", {}))
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def _inlined(node: Any, definitions: dict[str, Any]) -> Any:
    """The node without references, which would be looked up from the root of the whole document."""
    if isinstance(node, list):
        return [_inlined(each, definitions) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inlined(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {name: _inlined(value, definitions) for name, value in node.items()}
