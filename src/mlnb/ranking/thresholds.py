"""Which of a text's candidates form its set: the fitted rule, or a threshold that holds a precision."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from mlnb.arrays import Array, Doubles, Floats, Ids, Longs
from mlnb.jit.kernels import routine, subkernel
from mlnb.jit.numerics import log32
from mlnb.reporting import log
from mlnb.settings import Settings, changed

# Saved models count their answers at these, so they must not change.
THRESHOLDS = np.array(
    [step / 100 for step in range(1, 100)]
    + [round(1 - step / 10**digits, digits) for digits in (3, 4, 5, 6) for step in range(9, 0, -1)]
)
# The margin, in standard errors: nine times in ten the true precision is above the bound.
_MARGIN = 1.28


class Rule(NamedTuple):
    """Choose a label if p >= exp(cut) * (the text's best p)^best_power * (its frequency)^frequency_power."""

    cut: float = -1.0
    best_power: float = 0.0
    frequency_power: float = 0.0


@routine
def margins_of(
    rule: Rule, offsets: Longs, labels: Ids, probabilities: Floats, log_frequencies: Floats
) -> Floats:
    """Each candidate's log probability less the rule's two terms. It is chosen if that reaches `cut`."""
    margins = np.empty(len(labels), np.float32)
    _fill_margins(rule, offsets, labels, probabilities, log_frequencies, margins)
    return margins


@subkernel
def _fill_margins(
    rule: Rule, offsets: Longs, labels: Ids, probabilities: Floats, log_frequencies: Floats, margins: Floats
) -> None:
    for hit in range(len(margins)):
        margins[hit] = log32(probabilities[hit])
    for row in range(len(offsets) - 1):
        best = np.float32(-100)
        for margin in margins[offsets[row] : offsets[row + 1]]:
            best = max(best, margin)
        for hit in range(offsets[row], offsets[row + 1]):
            margins[hit] -= rule.best_power * best + rule.frequency_power * log_frequencies[labels[hit]]


class Outcome(NamedTuple):
    """The labels given, those of them that were right, and the documents that got any."""

    given: int
    right: int
    answered: int


class Validation(NamedTuple):
    # Whether all were development documents. Otherwise some or all were held out of training.
    on_dev: bool
    documents: int
    true_labels: int
    # The documents whose best label was right.
    first_right: int
    # Under the fitted rule for sets, and under each of THRESHOLDS.
    by_rule: Outcome
    by_threshold: Sequence[Outcome]
    # The same without the broader answers. Empty unless the model broadens.
    narrow: Sequence[Outcome] = ()

    @property
    def source(self) -> str:
        return f"{self.documents:,} {'development' if self.on_dev else 'held-out'} documents"

    @staticmethod
    def pooled(parts: Sequence["Validation"]) -> "Validation":
        """That of several targets. Labels are summed, and documents averaged."""
        given, right, answered = np.sum([[each.by_rule, *each.by_threshold] for each in parts], axis=0).T
        by_rule, *by_threshold = map(
            Outcome, given.tolist(), right.tolist(), (answered // len(parts)).tolist()
        )
        documents, true_labels, first_right = np.sum(
            [(each.documents, each.true_labels, each.first_right) for each in parts], 0
        ).tolist()
        documents, first_right = documents // len(parts), first_right // len(parts)
        return Validation(parts[0].on_dev, documents, true_labels, first_right, by_rule, by_threshold)

    def scores(self, threshold: float) -> dict[str, float]:
        """Those under a threshold, or for 0 under the fitted rule."""
        columns = np.array(self.by_threshold).T
        given, right, answered = (
            [float(np.interp(threshold, THRESHOLDS, each)) for each in columns] if threshold else self.by_rule
        )
        return {
            "micro_f1": 2 * right / max(given + self.true_labels, 1),
            "micro_precision": right / given if given else 0.0,
            "micro_recall": right / max(self.true_labels, 1),
            "answered": answered / self.documents,
            "p@1": self.first_right / self.documents,
        }


def _lower_bound(precision: Array, documents: Array) -> Doubles:
    """Wilson's. It counts documents, not labels, since a document's labels tend to fail together."""
    slack = _MARGIN**2 / np.maximum(documents, 1e-9)
    spread = np.sqrt(slack * precision * (1 - precision) + slack**2 / 4)
    bound: Doubles = (precision + slack / 2 - spread) / (1 + slack)
    return bound


def _choice(
    validation: Validation | None, settings: Settings
) -> tuple[float, Literal["reached", "too few", "out of reach"]]:
    # Calibrated scores of at least P are right at least so often, so P is the threshold to fall back on.
    precision = settings.precision
    if validation is None or not validation.by_threshold[0].given:
        return precision, "too few"
    given, right, answered = np.array(validation.by_threshold).T
    measured = right / np.maximum(given, 1)
    bounds = _lower_bound(measured, answered)
    # Broader answers may give the margin, but must not make up for narrow ones that fall short.
    narrow_given, narrow_right, _ = np.array(validation.narrow or validation.by_threshold).T
    if len(holding := np.flatnonzero((bounds >= precision) & (narrow_right >= precision * narrow_given))):
        # Of those with the most recall, the middle one is the safest from both kinds of error. A far higher
        # one may be right as often, but only by giving broader answers.
        best = holding[np.logical_and.accumulate(right[holding] == right[holding[0]])]
        return float(THRESHOLDS[best[len(best) // 2]]), "reached"
    # Only a ranker's scores are calibrated. The others' may never come near P.
    wanted = precision if settings.ranker else 0
    if len(lucky := np.flatnonzero(measured >= precision)):
        return float(np.clip(wanted, THRESHOLDS[lucky[0]], THRESHOLDS[lucky[-1]])), "too few"
    return max(float(THRESHOLDS[bounds.argmax()]), wanted), "out of reach"


def with_threshold(settings: Settings, validation: Validation | None) -> Settings:
    """The settings with the threshold for their `precision`, if they have one."""
    if not settings.precision:
        return settings
    return changed(settings, {"threshold": _choice(validation, settings)[0]})


def report_threshold(settings: Settings, validation: Validation | None, target: str = "") -> None:
    """Say what to expect of the threshold of a model or of one of its targets, if it has one."""
    precision, threshold, about = settings.precision, settings.threshold, target and f"{target}: "
    if not threshold:
        return
    verdict = _choice(validation, settings)[1] if precision else "reached"
    if verdict == "too few":
        lacking = (
            "there are no held-out documents"
            if validation is None
            else f"too few of the {validation.source} get a high score"
        )
        remedy = "give development documents (--dev)" if validation is None else "ask for less, or label more"
        log.warning(
            f"{about}{lacking} to vouch for a precision of {precision:g}, so the threshold is a guess;"
            f" {remedy}"
        )
    elif verdict == "out of reach":
        log.warning(
            f"{about}a precision of {precision:g} cannot be reached, so only the surest labels are given"
        )
    if validation is None:
        log.info(f"{about}threshold {threshold:g}")
        return
    scores = validation.scores(threshold)
    if not scores["answered"]:
        log.warning(
            f"{about}none of the {validation.source} reaches the threshold {threshold:g}: expect no answers"
        )
        return
    log.info(
        f"{about}threshold {threshold:g}: expect precision {scores['micro_precision']:.3f}, recall"
        f" {scores['micro_recall']:.3f} and an answer for {scores['answered']:.1%} of texts"
        f" (on {validation.source})"
    )
