"""What /metrics reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """No label's value comes from a client, so the number of series is bounded."""

    def __init__(self) -> None:
        own = self.registry = CollectorRegistry()
        ProcessCollector(registry=own)
        self.texts = Counter("mlnb_texts", "Texts labelled.", ["model"], registry=own)
        self.queued = Gauge("mlnb_queued_texts", "Texts of the requests under way.", registry=own)
        self.swaps = Counter("mlnb_swaps", "Changed model files.", ["model", "outcome"], registry=own)
        self._seconds = Histogram(
            "mlnb_request_seconds", "Time to answer.", ["route", "status"], buckets=_SECONDS, registry=own
        )
        # `labels` takes longer than the observation itself.
        self._series: dict[tuple[str, int], Histogram] = {}

    def answered(self, route: str, status: int, seconds: float) -> None:
        if (series := self._series.get((route, status))) is None:
            series = self._series[route, status] = self._seconds.labels(route, status)
        series.observe(seconds)
