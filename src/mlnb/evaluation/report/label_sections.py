"""The report's sections on single labels: which fail, why, and on what texts."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from mlnb.evaluation.diagnosis import FEW_DOCUMENTS, NONE, Cause, Diagnosis, Mistake, none_label
from mlnb.evaluation.examiner import Run
from mlnb.evaluation.report.markup import breakable, section, table, text

_FAILING = 12
_EXAMPLES = 2
_PAIRS = 15
# A browser takes seconds to lay out and sort more.
_MOST_ROWS = 5000
_REMEDIES = {
    Cause.UNSEEN: "Check their spelling, or add documents that have them.",
    Cause.FEW: f"Each has under {FEW_DOCUMENTS} training documents. Add more, or give the labels names.",
    Cause.TOO_OFTEN: "Check whether the documents lack labels that fit. A higher threshold gives fewer.",
    Cause.NO_CANDIDATE: "Nothing in the texts leads to them. Add names, or documents like those missed.",
    Cause.CONFUSED: "Merge labels that mean the same, or add documents that tell them apart.",
    Cause.OUTSCORED: "No one rival stands out. Add documents like those missed.",
    Cause.UNDER: "Check whether training documents lack them. A lower threshold finds more.",
}


def shown_labels(run: Run) -> list[str]:
    """By label id: its notation and its name, if it has them, and the label itself."""
    shown, notations = [], run.model.state.answerable.notations or ()
    for label, name, notation in zip_longest(run.card.labels(), run.names(), notations, fillvalue=""):
        words = name if notation in ("", label, name) else f"{notation} {name}"
        shown.append(words if name == label else f"{words} ({label})")
    return shown


class LabelSections:
    def __init__(self, diagnosis: Diagnosis, shown: Sequence[str]) -> None:
        card, self._diagnosis = diagnosis.card, diagnosis
        self._names, self._none = shown, none_label(card.labels())
        self._causes, self._errors = diagnosis.causes(), diagnosis.errors()
        self._pairs = diagnosis.confusions.pairs().of_labels()
        self._mistaken_for = diagnosis.confusions.by_label(1)
        self._trained, self._f1 = card.training_counts(), card.sets.label_f1()
        self._true, self._chosen, self._hits = card.sets.true, card.sets.chosen, card.sets.true_positives

    def causes(self) -> str:
        labels, errors = Counter(self._causes.values()), Counter[Cause]()
        for label, cause in self._causes.items():
            errors[cause] += int(self._errors[label])
        items = "".join(
            f"<li><b>{cause.capitalize()}</b>: {count / errors.total():.1%} of the errors, in"
            f" {_counted(labels[cause], 'label')}. {_REMEDIES[cause]}</li>\n"
            for cause, count in errors.most_common()
        )
        note = "An error is a label missed or wrongly given. Each label's errors count for its likely cause."
        return section("What to fix", note, f"<ul>{items}</ul>" if items else "<p>Nothing.</p>", wide=True)

    def failing(self) -> str:
        cards = "".join(map(self._card, self._diagnosis.failing_labels(_FAILING)))
        note = "Those whose F1 is most surely low, given their number of documents."
        body = f'<div class="cards">{cards}</div>' if cards else "<p>None.</p>"
        return section("Labels that fail", note, body, wide=True)

    def confused(self) -> str:
        pairs = zip(*(column[:_PAIRS].tolist() for column in self._pairs), strict=True)
        rows = [[self._shown(missed), self._shown(given), times] for missed, given, times in pairs]
        note = "One label was missed and the other wrongly given in the same document."
        return section(
            "Most confused labels", note, table(["Missed", "Given", "Times"], rows, "names"), wide=True
        )

    def every_label(self) -> str:
        ids = np.flatnonzero(self._true + self._chosen)
        listed = ids[np.argsort(-self._errors[ids], kind="stable")[:_MOST_ROWS]]
        note = f"The {_counted(len(ids), 'label')} in the truth or the answers. Pick a heading to sort by it."
        if len(listed) < len(ids):
            note += f" Here are the {len(listed):,} with most errors; <code>--per-label</code> writes all."
        header = [
            "Label",
            "F1",
            "Precision",
            "Recall",
            "True",
            "Errors",
            "Trained on",
            "Likely cause",
            "Mistaken for",
        ]
        rows = list(map(self._row, listed.tolist()))
        return section("All labels", note, table(header, rows, "names sortable"), wide=True)

    def _row(self, label: int) -> list[object]:
        true, chosen, hits = int(self._true[label]), int(self._chosen[label]), int(self._hits[label])
        instead = [f"{self._shown(given)} ({times:,})" for given, times in self._mistaken_for.get(label, ())]
        return [
            self._shown(label),
            self._f1[label],
            hits / chosen if chosen else None,
            hits / true if true else None,
            true,
            int(self._errors[label]),
            int(self._trained[label]),
            self._causes.get(label, ""),
            "".join(instead),
        ]

    def _card(self, label: int) -> str:
        hits = self._hits[label]
        return (
            f'<article>\n<h3 dir="auto">{breakable(self._shown(label))}</h3>\n'
            f"<p>F1 {self._f1[label]:.2f}. Found {hits:,} of {self._true[label]:,}, and wrongly given to"
            f" {self._chosen[label] - hits:,}. Trained on {self._trained[label]:,}.</p>\n"
            f'<p class="cause"><b>{self._causes[label].capitalize()}</b>{self._evidence(label)}.</p>\n'
            f"{self._examples(label)}</article>\n"
        )

    def _is_mostly_missed(self, label: int) -> bool:
        return bool(self._true[label] >= self._chosen[label])

    def _rival(self, label: int) -> tuple[int, int]:
        """The other label of its commonest pair, in its commoner kind of error, and the pair's documents."""
        missed, given, documents = self._pairs
        own, others = (missed, given) if self._is_mostly_missed(label) else (given, missed)
        return next(((int(others[at]), int(documents[at])) for at in np.flatnonzero(own == label)), (NONE, 0))

    def _evidence(self, label: int) -> str:
        cause, missed = self._causes[label], self._true[label] - self._hits[label]
        absent, misses = self._diagnosis.not_proposed[label], _counted(missed, "miss", "misses")
        rival, times = self._rival(label)
        if cause == Cause.CONFUSED and times:
            how = "mistaken for" if self._is_mostly_missed(label) else "given in place of"
            return f": most often {how} {self._listed([rival])} ({_counted(times, 'document')})"
        if cause == Cause.NO_CANDIDATE:
            return f" in {absent:,} of {misses}"
        if cause == Cause.UNDER:
            return f": a candidate in {missed - absent:,} of {misses}"
        return ""

    def _examples(self, label: int) -> str:
        """Documents with the label's commoner kind of error, and first those that show its cause."""
        cause, rival, was_missed = self._causes[label], self._rival(label)[0], self._is_mostly_missed(label)
        mistakes = self._diagnosis.missed if was_missed else self._diagnosis.wrongly_given

        def shows_cause(mistake: Mistake) -> bool:
            if cause == Cause.CONFUSED:
                return rival in mistake.instead
            return (mistake.score is None) == (cause == Cause.NO_CANDIDATE)

        chosen = sorted(mistakes.by_label[label], key=shows_cause, reverse=True)[:_EXAMPLES]
        return "".join(self._example(mistake, was_missed) for mistake in chosen)

    def _example(self, mistake: Mistake, was_missed: bool) -> str:
        score = "(not a candidate)" if mistake.score is None else f"at score {mistake.score:.2f}"
        facts = f"Document {text(mistake.id)}: {'missed' if was_missed else 'wrongly given'} {score}"
        if mistake.instead:
            facts += f"; {'wrongly given' if was_missed else 'missed'} {self._listed(mistake.instead)}"
        return f'<blockquote><div dir="auto">{text(mistake.text)}</div><small>{facts}</small></blockquote>\n'

    def _listed(self, labels: Sequence[int]) -> str:
        return ", ".join(f"<bdi>{breakable(self._shown(label))}</bdi>" for label in labels)

    def _shown(self, label: int) -> str:
        return self._none if label == NONE else self._names[label]


def _counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
