"""The plain data that crosses between the front and its replicas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from engines.entry import CatalogEntry
from engines.pool import ModelStatus

HEARTBEAT_SECONDS = 2.0  # a replica that has nothing to send for an order says so this often


@dataclass(frozen=True)
class Order:
    """One call on a model. It carries the entry, because the front's catalog changes while it runs."""

    entry: CatalogEntry
    work: Literal["load", "run", "check"]
    arguments: tuple[Any, ...] = ()
    prefix: Sequence[int] = ()  # the ids whose state the replica will keep, for routing


@dataclass(frozen=True)
class ReplicaReport:
    id: str
    process_id: int  # on its own machine
    memory_bytes: int  # of the whole process
    memory_budget: int
    requests: int  # that it has taken since it started
    models: Mapping[str, ModelStatus]  # those loaded or loading
