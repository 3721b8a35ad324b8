"""Which replica gets an order. Serve tracks the replicas, sends the order and tries again; this only ranks them.

Serve's own routers each know one thing. Its multiplexing keeps a model on one replica until that is full, knows no
conversations, and counts models where we count bytes. Its consistent hashing ignores both models and load.
"""

import math
import random
import time
from collections import Counter, OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from engines.cluster.orders import Order

# A replica's cost is counted in requests that it has in progress.
_LOAD_COST = 4  # of not holding the model
_TOKENS_PER_REQUEST = 32  # a prefix that it holds is worth one request for this many tokens,
_MOST_WORTH = 8  # but no more, or everyone with one long system prompt would share one replica
_BLOCK = 16  # tokens; prefixes are compared at multiples of this
_REMEMBERED = 100_000
_SENDING_SECONDS = 5  # Serve says nothing of a request that is cancelled between our choice and its sending


class NearestReplica(RequestRouter):
    """Prefers the replica that has the model and the conversation's last prompt, unless it is much the busier."""

    def initialize_state(self, **unused: Any) -> None:
        self._last_sent: OrderedDict[Hashable, ReplicaID] = OrderedDict()  # by model id, and by a prompt's key
        self._in_progress: dict[str, tuple[ReplicaID, float]] = {}  # by request, with the time until which it counts

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None or not candidate_replicas:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        order: Order = pending_request.args[0]
        request, keys = pending_request.metadata.internal_request_id, _prefix_keys(order.entry.id, order.prefix)
        self._in_progress.pop(request, None)
        ranked = self._rank(candidate_replicas, order.entry.id, keys)
        # Noted at once, or every request of a burst would find the same replica idle.
        self._in_progress[request] = ranked[0].replica_id, time.monotonic() + _SENDING_SECONDS
        self._remember(order.entry.id, ranked[0].replica_id)
        return [[replica] for replica in ranked]

    def on_request_routed(self, pending_request: PendingRequest, replica_id: ReplicaID, result: object) -> None:
        order: Order = pending_request.args[0]
        if (request := pending_request.metadata.internal_request_id) in self._in_progress:
            self._in_progress[request] = replica_id, math.inf
        if keys := _prefix_keys(order.entry.id, order.prefix):
            self._remember(keys[-1], replica_id)

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        self._in_progress.pop(internal_request_id, None)

    def _rank(self, replicas: list[RunningReplica], model_id: str, keys: list[int]) -> list[RunningReplica]:
        now = time.monotonic()
        self._in_progress = {request: place for request, place in self._in_progress.items() if place[1] > now}
        load = Counter(replica_id for replica_id, _ in self._in_progress.values())
        held = {replica.replica_id: replica.routing_stats.get("models", ()) for replica in replicas}
        # Until some replica says that it has the model, the one that was last asked for it is loading it.
        holders = {key for key, models in held.items() if model_id in models} or {self._last_sent.get(model_id)}
        kept_tokens = {self._last_sent.get(key): blocks * _BLOCK for blocks, key in enumerate(keys, 1)}

        def cost(replica: RunningReplica) -> tuple[float, int, float]:
            key = replica.replica_id
            extra = -min(_MOST_WORTH, kept_tokens.get(key, 0) / _TOKENS_PER_REQUEST) if key in holders else _LOAD_COST
            return load[key] + extra, 0 if key in holders else len(held[key]), random.random()

        return sorted(replicas, key=cost)

    def _remember(self, key: Hashable, replica_id: ReplicaID) -> None:
        self._last_sent[key] = replica_id
        self._last_sent.move_to_end(key)
        if len(self._last_sent) > _REMEMBERED:
            self._last_sent.popitem(last=False)


def _prefix_keys(model_id: str, ids: Sequence[int]) -> list[int]:
    """A key for each prefix of whole blocks, shortest first."""
    keys, key = [], hash(model_id)
    for end in range(_BLOCK, len(ids) + 1, _BLOCK):
        keys.append(key := hash((key, *ids[end - _BLOCK : end])))
    return keys
