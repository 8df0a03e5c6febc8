"""Every refusal, in one form: RFC 9457's application/problem+json."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException as RoutingError

from mlnb.errors import MlnbError, short_line

REFUSALS = (RoutingError, RequestValidationError, MlnbError)

_MEDIA_TYPE = "application/problem+json"
# A message may quote the request, which may be long.
_DETAIL_CHARACTERS = 400
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_MEANINGS = {
    400: "The vocabulary has no names in that language.",
    401: "The server has a token, and the request lacks it.",
    403: "The server does not learn, or the request comes from a foreign page.",
    404: "There is no such model.",
    408: "The body came too slowly.",
    413: "The body is too large.",
    415: "The body is not of type application/json.",
    422: "The request is malformed, or asks for too much.",
    503: "The server is warming up or shutting down, or its queue is full.",
    507: "The journal could not be written, so nothing has changed.",
}


class Problem(BaseModel):
    status: int
    title: str
    detail: str = Field(description="What went wrong, for a person to read.")


def shortened(message: str) -> str:
    return short_line(message, _DETAIL_CHARACTERS)


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = Problem(status=status, title=HTTPStatus(status).phrase, detail=shortened(detail))
    return Response(body.model_dump_json(), status, headers or _HEADERS.get(status), _MEDIA_TYPE)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's refusals, for OpenAPI."""
    content = {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def invalid(error: ValidationError) -> HTTPException:
    return HTTPException(422, _first_error(error.errors(include_url=False, include_input=False)))


def _first_error(errors: Sequence[Mapping[str, Any]]) -> str:
    place, message = ".".join(map(str, errors[0]["loc"])), errors[0]["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def problem_of(error: Exception) -> Response:
    """The response to an error that is one of the REFUSALS."""
    if isinstance(error, RoutingError):
        # FastAPI has 400 for some unreadable bodies and 422 for others.
        is_unreadable = error.status_code == 400 and error.__cause__ is not None
        return problem(422 if is_unreadable else error.status_code, error.detail, error.headers)
    return problem(
        422, _first_error(error.errors()) if isinstance(error, RequestValidationError) else str(error)
    )


def answer_errors_with_problems(app: FastAPI) -> None:
    async def refuse(_request: Request, error: Exception) -> Response:
        return problem_of(error)

    for kind in REFUSALS:
        app.add_exception_handler(kind, refuse)
