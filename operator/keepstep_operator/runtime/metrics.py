"""The operator's metrics. They are read off status, so they outlive the operator and end with the job."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from keepstep_operator.planning.reasons import Cause
from keepstep_operator.runtime.cache import Cache


class RestartCollector(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[CounterMetricFamily]:
        restarts = CounterMetricFamily(
            "keepstep_restarts",
            "Restarts of a job, by their first cause.",
            labels=["training_job", "training_namespace", "cause"],
        )
        for observed in self._cache.observe_all():
            meta, counts = observed.job.metadata, observed.job.status.restarts_by_cause
            # The zeros let increase() see a job's first restart.
            for cause in Cause:
                restarts.add_metric([meta.name, meta.namespace, cause], counts.get(cause, 0))
        yield restarts
