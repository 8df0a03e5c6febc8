"""The routes that read the history: its changes, and the share of suggestions accepted."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from pydantic import BaseModel, Field

from mlnb.errors import ModelError
from mlnb.model.change_list import (
    Acceptance,
    ListedChange,
    acceptance,
    described,
    labels_named_in,
    listed,
    selection_of,
)
from mlnb.reporting import log
from mlnb.server import limits
from mlnb.server.access import session_of, teacher_of
from mlnb.server.live_model import LiveModel
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import DocumentId, FoundLabel, Language, documented
from mlnb.server.workers import SerialWorker
from mlnb.storage.history import History, Selection
from mlnb.update.history.recorder import USER_CHARACTERS

_TIME_CHARACTERS = 50


class HistoryQuery(BaseModel):
    """An empty value is the same as none."""

    model: str | None = Field(None, description="Needed when there are several.")
    user: str = Field("", max_length=USER_CHARACTERS, description="Only this user's changes.")
    id: DocumentId = Field("", description="Only this record's changes.")
    since: str = Field(
        "", max_length=_TIME_CHARACTERS, description="An ISO date or time: the server's, without an offset."
    )
    until: str = Field("", max_length=_TIME_CHARACTERS, description="The last day or second to include.")
    language: Language = Field("", description="Give the names in this language of the vocabulary.")

    def selection(self) -> Selection:
        return selection_of(self.user or None, self.since or None, self.until or None, self.id or None)


class ChangeQuery(HistoryQuery):
    before: int | None = Field(None, ge=0, lt=1 << 53, description="Only changes with a lower number.")
    limit: int = Field(50, ge=1, le=limits.LISTED_CHANGES)


class ChangeList(BaseModel):
    changes: list[ListedChange] = Field(description="Newest first. `text` needs `--show-documents`.")
    labels: dict[str, FoundLabel] = Field(description="All that the changes name.")


class AcceptanceSummary(BaseModel):
    all: list[Acceptance] = Field(description="One entry, unless no correction counts.")
    week: list[Acceptance] = Field(description="By ISO week in the server's time, such as 2026-W14.")
    user: list[Acceptance]
    label: list[Acceptance] = Field(description="The label with the most corrections first.")
    labels: dict[str, FoundLabel]


def add_history_routes(app: FastAPI, registry: ModelRegistry) -> None:
    # A summary reads every change, and must not hold up a listing.
    lister, summariser = SerialWorker("mlnb-history"), SerialWorker("mlnb-summary")
    shared: dict[str, Any] = {
        "tags": ["learning"],
        "responses": documented(401, 403, 404, 422, 503),
        "response_model_exclude_defaults": True,
        "dependencies": [Depends(_require_teacher)],
    }

    @app.get("/history", **shared)
    async def list_changes(request: Request, asked: Annotated[ChangeQuery, Query()]) -> ChangeList:
        """Who changed which record, when, and from which labels to which."""
        live, with_texts = registry.find_live(asked.model), session_of(request).shows_documents
        return await lister.run(lambda: _changes(live, asked, with_texts))

    @app.get("/history/summary", **shared)
    async def summarise_changes(asked: Annotated[HistoryQuery, Query()]) -> AcceptanceSummary:
        """The share of suggested labels that corrections kept. Reverted and erased ones do not count."""
        live = registry.find_live(asked.model)
        return await summariser.run(lambda: _summary(live, asked))


async def _require_teacher(request: Request) -> None:
    teacher_of(request)


@contextlib.contextmanager
def _reading(live: LiveModel) -> Iterator[History]:
    """The model's history, or an empty one if its file has been deleted."""
    try:
        with (
            live.history() as found,
            contextlib.closing(History("", writes=True, in_memory=True)) as empty,
            (found or empty).reading(),
        ):
            yield found or empty
    except ModelError as error:
        # The cause names paths, which are the operator's business.
        log.warning(str(error))
        raise HTTPException(503, "the history cannot be read; the server's log has the cause") from None


def _changes(live: LiveModel, asked: ChangeQuery, with_texts: bool) -> ChangeList:
    chosen = asked.selection()._replace(before=asked.before)
    with _reading(live) as history:
        state = live.served.state
        rows = listed(state, history, list(history.changes(chosen, True, asked.limit)), with_texts)
        labels = described(state, history, labels_named_in(rows), asked.language)
    return ChangeList.model_validate({"changes": rows, "labels": labels})


def _summary(live: LiveModel, asked: HistoryQuery) -> AcceptanceSummary:
    with _reading(live) as history:
        rows = acceptance(history, asked.selection())
        labels = described(live.served.state, history, [row.key for row in rows["label"]], asked.language)
    return AcceptanceSummary.model_validate({**rows, "labels": labels})
