"""A model against labelled documents."""

from collections.abc import Iterator
from typing import Any

from mlnb.documents import Documents
from mlnb.errors import UsageError
from mlnb.evaluation.scorecard import Scorecard
from mlnb.measures.label_rows import LabelRows
from mlnb.measures.ranks import CUTOFFS, PROPENSITY
from mlnb.model import Model, decode_batches, hierarchy_of, label_counts, labelled_documents
from mlnb.predictions import PredictionBatch
from mlnb.runtime.reporting import progress
from mlnb.settings import DESCRIPTIONS


def evaluate(
    model: Model,
    documents: Any,
    labels: Any = None,
    *,
    top_k: int | None = None,
    propensity: tuple[float, float] = PROPENSITY,
    **options: Any,
) -> dict[str, float]:
    """Score `model` on labelled documents: a path or several, or texts and their `labels`.

    `top_k` and `options` are those of `Model.predict`. The F measures and accuracy judge the labels that
    `predict` would give; the measures at k judge the ranking. `propensity` holds A and B for psp@k.

    >>> model = mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]])
    >>> scores = mlnb.evaluate(model, ["an oak", "a pike"], [["tree"], ["fish", "lake"]])
    >>> scores["micro_precision"], scores["micro_f1"]
    (1.0, 0.8)
    """
    card = scorecard_for(model, propensity)
    for batch, chosen, ranking in decoded(model, documents, labels, top_k=top_k, **options):
        card.add(card.truth_of(batch), chosen, rows_of(ranking), ranking.scores)
    return card.scores()


def scorecard_for(model: Model, propensity: tuple[float, float] = PROPENSITY) -> Scorecard:
    if not isinstance(model, Model):
        raise UsageError(f"expected a model, from train or load, not {type(model).__name__}")
    documents = labelled_documents(model)
    return Scorecard(model.labels, label_counts(model), documents, hierarchy_of(model), propensity)


def decoded(
    model: Model, documents: Any, labels: Any = None, top_k: int | None = None, **options: Any
) -> Iterator[tuple[Documents, LabelRows, PredictionBatch]]:
    """Each batch with the labels that `predict` would give, and rankings as deep as the measures look."""
    depth, done = max(CUTOFFS), 0
    if top_k is not None:
        # The best K are the first K of all candidates, which the pass that ranks can also give.
        top_k = model._requests.parse(top_k).top_k
        depth = max(depth, top_k)
        given = {name: value for name, value in options.items() if value is not None}
        options = {"threshold": 0.0, "max_labels": DESCRIPTIONS["max_labels"].high} | given
    for batch, chosen, ranking in decode_batches(model, documents, labels, top_k=depth, **options):
        yield batch, rows_of(chosen).first(top_k), ranking
        done += len(batch)
        progress("evaluating", done)


def rows_of(predictions: PredictionBatch) -> LabelRows:
    return LabelRows(predictions.offsets, predictions.label_ids)
