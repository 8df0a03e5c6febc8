"""What /metrics reports."""

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SCORES = tuple(tenths / 10 for tenths in range(1, 11))


class Metrics:
    """No label's value comes from a client, so the number of series is bounded."""

    def __init__(self) -> None:
        own = self.registry = CollectorRegistry()
        ProcessCollector(registry=own)
        self._texts = Counter("mlnb_texts", "Texts labelled.", ["model"], registry=own)
        self._abstentions = Counter("mlnb_abstentions", "Texts that got no label.", ["model"], registry=own)
        self._top_scores = Histogram(
            "mlnb_top_score", "The score of a text's best label.", ["model"], buckets=_SCORES, registry=own
        )
        self.corrections = Counter(
            "mlnb_corrections", "Documents changed.", ["model", "change"], registry=own
        )
        self.unfolded = Gauge(
            "mlnb_unfolded_changes", "Changes that are only in the history.", ["model"], registry=own
        )
        self.folds = Counter("mlnb_folds", "Checkpoints.", ["model", "outcome"], registry=own)
        self.queued = Gauge("mlnb_queued_texts", "Texts of the requests under way.", registry=own)
        self.swaps = Counter("mlnb_swaps", "Changed model files.", ["model", "outcome"], registry=own)
        self._seconds = Histogram(
            "mlnb_request_seconds", "Time to answer.", ["route", "status"], buckets=_SECONDS, registry=own
        )
        # `labels` takes longer than the observation itself.
        self._series: dict[tuple[str, int], Histogram] = {}

    def labelled(self, model: str, scores_by_text: Iterable[Sequence[float]]) -> None:
        top_scores, texts, abstentions = self._top_scores.labels(model), 0, 0
        for scores in scores_by_text:
            texts += 1
            if scores:
                top_scores.observe(scores[0])
            else:
                abstentions += 1
        self._texts.labels(model).inc(texts)
        self._abstentions.labels(model).inc(abstentions)

    def answered(self, route: str, status: int, seconds: float) -> None:
        if (series := self._series.get((route, status))) is None:
            series = self._series[route, status] = self._seconds.labels(route, status)
        series.observe(seconds)
