"""Models in, deltas out. These are the public names; importing them does not import torch."""

from engines.catalog import Catalog
from engines.checkup import Finding, check_engine, check_entry
from engines.cluster import ClusterOptions, ReplicaReport, ReplicaSetup, start_cluster
from engines.entry import CatalogEntry
from engines.errors import (
    BusyError,
    CheckpointError,
    ContextLengthError,
    EngineError,
    GenerationError,
    LoadError,
    NotEnoughMemoryError,
    RemoteError,
    ReplicaLostError,
    RequestError,
    SourceError,
    UnsupportedError,
)
from engines.load_options import BACKENDS, PRECISIONS, LoadOptions
from engines.loading import load, load_entry
from engines.machine import format_bytes
from engines.pool import Lease, Loader, ModelPool, ModelStatus
from engines.protocol import (
    Activity,
    Delta,
    Engine,
    Fit,
    Message,
    ModelInfo,
    Origin,
    Progress,
    Prompt,
    Timings,
    TokenLogprob,
    Usage,
)
from engines.settings import BASE_DEFAULTS, Sampling
from engines.text.prompts import ROLES

__all__ = [
    "BACKENDS",
    "BASE_DEFAULTS",
    "PRECISIONS",
    "ROLES",
    "Activity",
    "BusyError",
    "Catalog",
    "CatalogEntry",
    "CheckpointError",
    "ClusterOptions",
    "ContextLengthError",
    "Delta",
    "Engine",
    "EngineError",
    "Finding",
    "Fit",
    "GenerationError",
    "Lease",
    "LoadError",
    "LoadOptions",
    "Loader",
    "Message",
    "ModelInfo",
    "ModelPool",
    "ModelStatus",
    "NotEnoughMemoryError",
    "Origin",
    "Progress",
    "Prompt",
    "RemoteError",
    "ReplicaLostError",
    "ReplicaReport",
    "ReplicaSetup",
    "RequestError",
    "Sampling",
    "SourceError",
    "Timings",
    "TokenLogprob",
    "UnsupportedError",
    "Usage",
    "check_engine",
    "check_entry",
    "format_bytes",
    "load",
    "load_entry",
    "start_cluster",
]
