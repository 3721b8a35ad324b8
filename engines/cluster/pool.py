"""A pool whose models run on a cluster's replicas. Remote endpoints stay here, and so do their keys."""

from collections.abc import Callable
from dataclasses import replace

from engines.catalog import Catalog
from engines.cluster import start_cluster
from engines.cluster.options import ClusterOptions, ReplicaSetup
from engines.entry import CatalogEntry
from engines.load_options import LoadOptions
from engines.loading import load_entry
from engines.pool import ModelPool, ModelStatus
from engines.protocol import Engine, Progress


class ClusterPool(ModelPool):
    """Making one waits for the replicas, and closing it removes them."""

    def __init__(self, catalog: Catalog, options: ClusterOptions, setup: ReplicaSetup) -> None:
        super().__init__(catalog, setup.load_options, loader=self._load_anywhere)
        self.cluster = start_cluster(options, replace(setup, first=None if catalog.default.remote else catalog.default))
        self.cluster.watch(self._follow)

    def status(self, model_id: str) -> ModelStatus:
        """Memory and activity are summed over the replicas."""
        copies = self.cluster.copies(self.catalog[model_id].id)
        status = replace(super().status(model_id), reserved_bytes=sum(copy.reserved_bytes for copy in copies))
        return replace(status, state="stuck") if any(copy.state == "stuck" for copy in copies) else status

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.cluster.close()

    def _follow(self, lost: set[str]) -> None:
        """A model that no replica holds is unloaded here too, so that its next load shows its progress."""
        self.memory_budget = sum(report.memory_budget for report in self.cluster.reports)
        for model_id in lost:
            self.unload(model_id)

    def _load_anywhere(
        self,
        entry: CatalogEntry,
        options: LoadOptions,
        report: Callable[[Progress], None],
        reserve: Callable[[int], None],
    ) -> Engine:
        return load_entry(entry, options, report, reserve) if entry.remote else self.cluster.load(entry, report)
