"""The bodies of requests and replies. Every refusal has one form: RFC 9457's application/problem+json."""

from collections.abc import Collection, Mapping, Sequence
from http import HTTPStatus
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, Self

from fastapi import HTTPException, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from starlette.exceptions import HTTPException as RoutingError

from mlnb.errors import MlnbError, short_line
from mlnb.predictions import Explanation
from mlnb.server import limits

# To JSON, 5.0 is the integer 5. Strings and booleans stay refused.
_WHOLE = BeforeValidator(lambda value: int(value) if type(value) is float and value.is_integer() else value)
_LabelCount = Annotated[int, Field(ge=1, le=limits.LABELS), _WHOLE]
Label = Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)]
DocumentId = Annotated[str, Field(max_length=limits.ID_CHARACTERS)]
Language = Annotated[str, Field(max_length=limits.LANGUAGE_CHARACTERS)]
_Labels = Annotated[tuple[Label, ...], Field(max_length=limits.LISTED_LABELS, fail_fast=True, strict=False)]
ModelHash = Annotated[str, Field(description="The first 16 hexadecimal digits of the model file's SHA-256.")]

# The errors that are a request's fault, and become its reply.
REFUSALS = (RoutingError, RequestValidationError, MlnbError)
_PROBLEM_JSON = "application/problem+json"
# A message may quote the request, which may be long.
_DETAIL_CHARACTERS = 400
_PROBLEM_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_STATUS_MEANINGS = {
    400: "The vocabulary has no names in that language.",
    401: "The server has a token, and the request lacks it.",
    403: "The server does not learn, the caller may not teach, or the request comes from a foreign page.",
    404: "There is no such model.",
    408: "The body came too slowly.",
    409: "A record has changed since the revision that the request saw, so nothing has changed.",
    413: "The body is too large.",
    415: "The body is not of type application/json.",
    422: "The request is malformed, or asks for too much.",
    431: "The address and the headers are too long.",
    503: "The server is warming up or shutting down, or its queue is full.",
    507: "The history could not be written, so nothing has changed.",
}
# Those that the application gives. A 431 never reaches it.
ERROR_STATUSES = sorted({*_STATUS_MEANINGS, 405, 500} - {431})
# For Annif's replies, whose bodies have no room for it.
HASH_HEADER = "Mlnb-Hash"


class Options(NamedTuple):
    """Options of `Model.predict`, and whether to explain. Requests that agree on them can share a call."""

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
    """One of `text`, `texts` and `records`, and the options of `mlnb predict`."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        json_schema_extra={"examples": [{"text": "How long should dough rise?", "top_k": 3}]},
    )

    text: str | None = Field(None, description="One text.")
    texts: Annotated[list[str], Field(max_length=limits.TEXTS, fail_fast=True)] | None = Field(
        None, description="Several texts."
    )
    records: Annotated[list[dict[str, Any]], Field(max_length=limits.TEXTS, fail_fast=True)] | None = Field(
        None, description="Rows of a table, with the texts and fields of the model's `schema`, and any id."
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
    explain: bool = Field(
        False, description="Say which words, fields and, if shown, documents speak for each label."
    )
    language: Language | None = Field(None, description="Give the names in this language of the vocabulary.")

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, body: Any) -> Any:
        return with_known_fields(body, _FIELDS)

    @model_validator(mode="after")
    def _has_texts(self) -> Self:
        if (self.text, self.texts, self.records).count(None) != 2:
            raise ValueError("give either text or texts, or else records")
        if (self.id is not None and self.text is None) or (self.ids is not None and self.texts is None):
            raise ValueError("id goes with text, and ids with texts; a record holds its own")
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


class PredictionEntry(BaseModel):
    # Its name in the OpenAPI document, and so in generated clients.
    __qualname__ = "Prediction"
    model_config = ConfigDict(title="Prediction")

    id: str = Field(default_factory=str, description="Present if the text or record came with one.")
    labels: list[str] = Field(description="Best first.")
    scores: list[float] = Field(description="Above 0, and at most 1.")
    names: list[str] = Field(default_factory=list, description="Present if the model has label names.")
    notations: list[str] = Field(
        default_factory=list, description="Present if its vocabulary has any; empty for a label without one."
    )
    broadened_from: list[str] = Field(
        default_factory=list,
        description="Present if the model broadens: the best label under a broader answer, else empty.",
    )
    explanations: list[Explanation] = Field(default_factory=list, description="Present with `explain`.")


class PredictReply(BaseModel):
    predictions: list[PredictionEntry] = Field(description="One for each text or record, in order.")
    hash: ModelHash
    revision: int = Field(
        default_factory=int,
        description="With --learn or a history, the number of the latest change that the answer reflects.",
    )
    warnings: list[str] = Field(
        default_factory=list, description="Present if the model lacks some labels of `only` or `exclude`."
    )


class SchemaSummary(BaseModel):
    """The columns by which a model reads records. All are empty if it was trained without named columns."""

    model_config = ConfigDict(title="Schema")

    texts: list[str]
    fields: list[str]
    labels: list[str]
    targets: list[str] = Field(description="Each is a question of its own, with the labels `column=value`.")
    single_valued: list[str] = Field(description="The targets that take one value.")
    id: str | None
    time: str | None
    weight: str | None
    group: str | None


class ModelSummary(BaseModel):
    name: str = Field(description="The file's name without its extension.")
    hash: ModelHash
    preset: str
    labels: int
    documents: int = Field(description="How many it was trained on.")
    modified: str = Field(description="When the file in service was written, in ISO 8601.")
    learns: bool = Field(description="Whether the server takes corrections.")
    queue: bool = Field(default=False, description="Whether it has a queue of records to review.")
    languages: list[str] = Field(description="Those in which it has names, the usual one first.")
    closed_vocabulary: bool = Field(description="Whether it refuses new labels.")
    # Pydantic has a method named `schema`.
    columns: SchemaSummary = Field(serialization_alias="schema")


class ModelList(BaseModel):
    models: list[ModelSummary]


class FoundLabel(BaseModel):
    label: str
    name: str = Field(description="Its first name, or else the label.")
    notation: str = Field(default_factory=str, description="Present if its vocabulary gives one.")
    broader: list[str] = Field(default_factory=list, description="Its parents' names, if it has parents.")


class LabelList(BaseModel):
    labels: list[FoundLabel] = Field(description="Best first.")
    exact: str | None = Field(description="The label that /learn would take `q` for. Null if there is none.")


class Health(BaseModel):
    status: Literal["ready"]


def request_body(body: type[BaseModel], media_type: str) -> dict[str, Any]:
    """Describe for OpenAPI the body of a route that reads it itself."""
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


class ProblemDetails(BaseModel):
    model_config = ConfigDict(title="Problem")

    status: int
    title: str
    detail: str = Field(description="What went wrong, for a person to read.")
    change: int | None = Field(
        default=None, description="With 409, the record's latest change. That revision overrules it."
    )


class Conflict(HTTPException):
    """The refusal of a stale document, or of a revert. `change` is the record's latest."""

    def __init__(self, detail: str, change: int) -> None:
        super().__init__(409, detail)
        self.change = change


def shortened(message: str) -> str:
    return short_line(message, _DETAIL_CHARACTERS)


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, change: int | None = None
) -> Response:
    """The response that refuses a request."""
    title, headers = HTTPStatus(status).phrase, headers or _PROBLEM_HEADERS.get(status)
    body = ProblemDetails(status=status, title=title, detail=shortened(detail), change=change)
    return Response(body.model_dump_json(exclude_none=True), status, headers, _PROBLEM_JSON)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Describe a route's refusals for OpenAPI."""
    content = {_PROBLEM_JSON: {"schema": ProblemDetails.model_json_schema()}}
    return {status: {"description": _STATUS_MEANINGS[status], "content": content} for status in statuses}


def queue_is_full(most: int, unit: str) -> HTTPException:
    return HTTPException(503, f"the queue is full: it holds at most {most:,} {unit}")


def invalid(error: ValidationError) -> HTTPException:
    """The refusal of a body that does not fit its schema."""
    return HTTPException(422, _first_error(error.errors(include_url=False, include_input=False)))


def _first_error(errors: Sequence[Mapping[str, Any]]) -> str:
    place, message = ".".join(map(str, errors[0]["loc"])), errors[0]["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def problem_of(error: Exception) -> Response:
    """The response to an error that a route raised."""
    if not isinstance(error, REFUSALS):
        return problem(500, "the server failed; its log has the cause")
    if isinstance(error, Conflict):
        return problem(error.status_code, error.detail, change=error.change)
    if isinstance(error, RoutingError):
        # FastAPI has 400 for some unreadable bodies and 422 for others.
        is_unreadable = error.status_code == 400 and error.__cause__ is not None
        return problem(422 if is_unreadable else error.status_code, error.detail, error.headers)
    return problem(
        422, _first_error(error.errors()) if isinstance(error, RequestValidationError) else str(error)
    )
