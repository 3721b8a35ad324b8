"""What the host chose for the cluster, and for each replica in it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from logging import LogRecord

from engines.entry import CatalogEntry
from engines.load_options import LoadOptions
from engines.loading import load_entry
from engines.machine import compute_threads
from engines.pool import Loader

_NODE_THREADS = 2  # for a replica on a machine that we cannot see


@dataclass(frozen=True)
class ClusterOptions:
    address: str  # "local", "auto" or the head's HOST:PORT
    replicas: int = 1
    max_replicas: int | None = None  # None: always `replicas`
    threads: int | None = None  # of a replica
    gpus: float | None = None  # of a replica, where a fraction shares a GPU; None: follow the device

    @property
    def is_local(self) -> bool:
        return self.address == "local"

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or self.replicas

    @property
    def replica_threads(self) -> int:
        """Local replicas divide the cores, since more spinning threads than cores slow them all."""
        return self.threads or (max(1, compute_threads() // self.most_replicas) if self.is_local else _NODE_THREADS)


@dataclass(frozen=True)
class ReplicaSetup:
    """What a replica makes its pool from."""

    load_options: LoadOptions = field(default_factory=LoadOptions)
    memory_budget: int | None = None  # None: follows the replica's share of its machine
    first: CatalogEntry | None = None  # loaded at the start; other models wait for their first request
    loader: Loader = load_entry
    log_filter: Callable[[LogRecord], bool] | None = None
