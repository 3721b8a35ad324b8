"""The flags that run the models as Ray Serve replicas."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cli.options import Option, UsageError, number, whole_number
from engines import ClusterOptions
from hosting.settings import Settings

_MOST_REPLICAS = 1000


def _address(text: str) -> str:
    """Not a ray:// address, since Ray's client cannot stream."""
    place = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})", text, re.ASCII)
    if text not in ("local", "auto") and not (place and 0 < int(place[1]) < 65536):
        raise ValueError("local, auto or the head's HOST:PORT, such as head:6379")
    return text


def _share_of_a_gpu(text: str) -> float:
    if not 0 <= (share := number(text)) <= 1:
        raise ValueError("a number from 0 to 1")
    return share


OPTIONS = (
    Option("--ray", "ADDRESS", _address, "run the models as Ray Serve replicas: local, auto or the head's HOST:PORT"),
    Option("--replicas", "N", whole_number(_MOST_REPLICAS), "with --ray, how many; or the fewest (default: 1)"),
    Option("--max-replicas", "N", whole_number(_MOST_REPLICAS), "with --ray, add replicas under load, up to this many"),
    Option("--replica-gpus", "SHARE", _share_of_a_gpu, "with --ray, a replica's share of a GPU, from 0 to 1"),
)


def with_cluster(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """The limits on running and waiting requests are for the whole server, so their defaults grow with the replicas."""
    if "ray" not in given:
        if idle := [option.flag for option in OPTIONS if option.name in given]:
            raise UsageError(f"{idle[0]} has no effect without --ray. Add --ray local, or a cluster's address.")
        return settings
    cluster = ClusterOptions(
        given["ray"], given.get("replicas", 1), given.get("max_replicas"), settings.threads, given.get("replica_gpus")
    )
    _check(cluster, settings.load_options.device)
    limits, most = settings.limits, cluster.most_replicas
    if "running_limit" not in given:
        limits = replace(limits, running_requests=most * limits.running_requests)
    if "waiting_limit" not in given:
        limits = replace(limits, waiting_requests=most * limits.traffic(public=not settings.private).waiting_requests)
    return replace(settings, cluster=cluster, limits=limits)


def _check(cluster: ClusterOptions, device: str) -> None:
    if cluster.most_replicas < cluster.replicas:
        raise UsageError(f"--max-replicas must be at least --replicas, which is {cluster.replicas}.")
    if device.startswith("cuda:"):
        raise UsageError("Ray chooses each replica's GPU, so with --ray write --device cuda.")
    if device == "cuda" and cluster.gpus == 0:
        raise UsageError("--device cuda needs a --replica-gpus above 0.")
