"""Requests to learn: their guards, their cleaning, and the reply with its undo."""

import logging
from typing import Any

from fastapi import HTTPException, Request
from pydantic import ValidationError
from pydantic_core import to_json

from mlnb.errors import ModelError, OutputError, quoted
from mlnb.io.tables.labels import clean_label
from mlnb.model.corrections import Correction, Corrections, conforming
from mlnb.reporting import captured, log
from mlnb.server import limits
from mlnb.server.learning_schemas import LearnRequest
from mlnb.server.live_model import LiveModel
from mlnb.server.middleware import Access
from mlnb.server.registry import ModelRegistry
from mlnb.server.workers import SerialWorker
from mlnb.update.changes import Changes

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
    corrections = _cleaned(asked)
    with captured(logging.WARNING) as notes:
        corrections = corrections._replace(
            documents=conforming(corrections.documents, live.served.snapshot, may_refuse=True)
        )
    try:
        changes, warnings = live.learn(corrections, [each.strip() for each in asked.forget])
    except (OutputError, ModelError) as error:
        # The cause names paths, which are the operator's business.
        log.warning(f"{error}; refused a correction")
        cause = getattr(error.__cause__, "strerror", None) or "see the server's log"
        raise HTTPException(507, f"the journal cannot be written ({cause}), so nothing has changed") from None
    warnings += [text for _, text in notes]
    if changes.overruled:
        warnings.append(
            f"documents: {len(changes.overruled):,} of them, such as {quoted(changes.overruled[0])}, gave way"
            " to a later one with the same id or text; to keep the labels of both, put them in one document"
        )
    reply: dict[str, Any] = {
        "added": changes.added,
        "replaced": changes.replaced,
        "forgotten": changes.forgotten,
        "new_labels": list(changes.new_labels),
        "dropped_labels": list(changes.dropped_labels),
        "ids": list(changes.ids),
        "undo": _undo(live.served.summary.name, corrections, changes),
    }
    return {**reply, "warnings": warnings} if warnings else reply


def _cleaned(asked: LearnRequest) -> Corrections:
    """The documents and names, spelt as the file readers would."""
    documents = []
    for place, each in enumerate(asked.documents):
        if not each.text.strip():
            raise HTTPException(422, f"documents.{place}.text: it is empty")
        labels = list(dict.fromkeys(filter(None, map(clean_label, each.labels))))
        documents.append(Correction(each.text, labels, (each.id or "").strip() or None, each.exact))
    used = {label for each in documents for label in each.labels}
    names = {clean_label(label): " ".join(name.split()) for label, name in asked.label_names.items()}
    return Corrections(
        documents, (), {label: name for label, name in names.items() if name and label in used}
    )


def _undo(model: str, corrections: Corrections, changes: Changes) -> dict[str, Any] | None:
    """A request that forgets what this one stored, and stores again what it removed."""
    restored, replaced_by = [], {key: list[str | None]() for key in changes.ids}
    for removed in changes.removed:
        if removed.same_text_as is None:
            return None
        text = corrections.documents[removed.same_text_as].text
        fields = {"text": text, "labels": list(removed.labels), "exact": removed.is_exact}
        restored.append(fields if removed.id is None else {"id": removed.id, **fields})
        replaced_by[changes.ids[removed.same_text_as]].append(removed.id)
    # A document that its one twin will replace needs no forgetting, which would bring on a fold.
    given = {each.id for each in corrections.documents}
    forget = [
        key for key, twins in replaced_by.items() if twins != [key] and (key in given or twins != [None])
    ]
    body = {"model": model, "documents": restored, "forget": forget}
    try:
        LearnRequest.model_validate(body)
    except ValidationError:
        return None
    is_small = sum(len(str(each["text"])) for each in restored) <= limits.BODY_BYTES
    return body if is_small and len(to_json(body)) <= limits.BODY_BYTES else None
