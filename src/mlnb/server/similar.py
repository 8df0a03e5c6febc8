"""`POST /similar`: the stored records that would go on outvoting a correction."""

from typing import Any

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, Field

from mlnb.corrections import batch_of, corrections_in
from mlnb.model.disagreement import MUCH_ALIKE, similar_rows
from mlnb.server import limits
from mlnb.server.learning import LearnDocument, Learner, corrections_of
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import documented, request_body
from mlnb.server.served import ServedModel
from mlnb.server.workers import SerialWorker
from mlnb.text.terms import terms_of_records
from mlnb.update.checks import with_canonical_labels
from mlnb.update.edit import Edit


class SimilarRequest(LearnDocument):
    """A document as /learn takes it."""

    model: str | None = Field(None, description="The model's name. Needed when there are several.")


class SimilarRecord(BaseModel):
    id: str = Field(description="With labels, this is all that /learn needs to correct it.")
    labels: list[str]
    similarity: float
    snippet: str = Field(default_factory=str, description="Present with --show-documents.")


class SimilarReply(BaseModel):
    records: list[SimilarRecord] = Field(description="The most similar first.")
    revision: int


def _disagreeing(served: ServedModel, asked: SimilarRequest, shows_documents: bool) -> dict[str, Any]:
    state = served.state
    batch = batch_of(corrections_of([asked], state.schema), state.schema)
    batch.check_kind(state.is_text)
    canonical = with_canonical_labels(state, Edit([batch]), may_refuse=False).batches or ()
    labels = {label for own in canonical for each in corrections_in(own) for label in each.labels}
    predictor = served.model.predictor({**served.settings, "threads": 1})
    (similar,) = similar_rows(state, predictor, terms_of_records(batch, state.settings))
    records = [
        {"id": id, "labels": each.labels, "similarity": round(each.similarity, 3)}
        | ({"snippet": snippet} if shows_documents else {})
        for each in similar
        if each.similarity >= MUCH_ALIKE and set(each.labels) != labels
        for id, snippet in [state.store.id_and_snippet(each.row)]
    ]
    return {"records": records[: limits.SIMILAR_RECORDS], "revision": served.revision}


def add_similar_route(app: FastAPI, registry: ModelRegistry, learner: Learner, shows_documents: bool) -> None:
    worker = SerialWorker("mlnb-similar")

    @app.post(
        "/similar",
        tags=["learning"],
        response_model=SimilarReply,
        response_model_exclude_unset=True,
        responses=documented(401, 403, 404, 408, 413, 415, 422, 503),
        openapi_extra=request_body(SimilarRequest, "application/json"),
    )
    async def find_similar(request: Request) -> Any:
        """The stored records that are like this one, and have other labels."""
        asked = await learner.parsed(request, SimilarRequest)
        if asked.is_stored:
            raise HTTPException(422, "give either text or record")
        served = registry.find(asked.model)
        registry.require_ready()
        return await worker.run(lambda: _disagreeing(served, asked, shows_documents))
