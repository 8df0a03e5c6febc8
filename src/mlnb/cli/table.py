"""Predictions as a table for people: a line per label."""

from collections.abc import Iterator
from typing import BinaryIO

from mlnb.cli.terminal import aligned, shortened
from mlnb.predictions import Explanation, PredictionBatch
from mlnb.records import Documents
from mlnb.strings import Strings

_TEXT_LENGTH = 40
_WORDS_SHOWN = 5
_NEIGHBOURS_SHOWN = 3


def write_table(
    file: BinaryIO,
    documents: Documents,
    predictions: PredictionBatch,
    explanations: list[list[Explanation]] | None,
    with_text: bool,
) -> None:
    """Write one batch, under its own header."""
    given = {"id": documents.row_ids(), **documents.kept_columns} if with_text else {}
    if with_text and isinstance(documents.content, Strings):
        given.setdefault("text", documents.content)
    header = [*given, "score", "label"]
    header += [name.removesuffix("s") for name in predictions.descriptions()] + ["why"] * (
        explanations is not None
    )
    rows = [header]
    for row, prediction in enumerate(predictions):
        start = [shortened(column[row], _TEXT_LENGTH) for column in given.values()]
        if not prediction.labels:
            rows.append([*start, "", "(no label)"])
        reasons = {} if explanations is None else {each.label: each for each in explanations[row]}
        for place, label in enumerate(prediction.labels):
            line = [*start, f"{prediction.scores[place]:.2f}", label]
            line += [own[place] for own in (prediction.names, prediction.notations) if own is not None]
            why = list(_reasons(reasons[label], documents, row)) if label in reasons else []
            rows += [line + why[:1], *([""] * len(line) + [reason] for reason in why[1:])]
            start = [""] * len(start)
    file.write(aligned([row + [""] * (len(header) - len(row)) for row in rows]).encode())


def _reasons(explanation: Explanation, documents: Documents, row: int) -> Iterator[str]:
    if explanation.words:
        yield "words: " + ", ".join(evidence.word for evidence in explanation.words[:_WORDS_SHOWN])
    if name := explanation.matched_name or explanation.partial_name:
        reason = f"{'partly named' if explanation.partial_name else 'named'} in the text: {name}"
        text = documents.content[row] if isinstance(documents.content, Strings) else ""
        typed = list(dict.fromkeys(text[start:end] for start, end in explanation.name_spans))
        shown = ", ".join(shortened(words, _TEXT_LENGTH) for words in typed[:_WORDS_SHOWN])
        yield reason if typed in ([], [name]) else f"{reason} (as {shown})"
    for neighbour in explanation.neighbours[:_NEIGHBOURS_SHOWN]:
        yield f"like {neighbour.id} ({neighbour.similarity:.2f}) {shortened(neighbour.snippet, _TEXT_LENGTH)}"
