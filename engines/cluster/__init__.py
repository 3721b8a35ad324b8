"""Engines that run as Ray Serve replicas. Importing this does not import Ray."""

from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

from engines.cluster.connection import connect
from engines.cluster.options import ClusterOptions, ReplicaSetup
from engines.cluster.orders import ReplicaReport
from engines.errors import UnsupportedError

if TYPE_CHECKING:
    from engines.cluster.front import Cluster

__all__ = ["ClusterOptions", "ReplicaReport", "ReplicaSetup", "start_cluster"]


def start_cluster(options: ClusterOptions, setup: ReplicaSetup) -> "Cluster":
    """Join or start Ray, and wait for the replicas. Call it on a thread that outlives the result, and close that."""
    if not (find_spec("ray") and find_spec("grpc") and find_spec("aiohttp")):  # plain `ray` lacks Serve's needs
        raise UnsupportedError("--ray needs Ray Serve. Install Terrarium's `ray` extra: pip install '.[ray]'")
    cleanup = ExitStack()
    try:
        cleanup.callback(connect(options))
        from engines.cluster.front import Cluster

        return Cluster(options, setup, cleanup)
    except BaseException:
        cleanup.close()
        raise
