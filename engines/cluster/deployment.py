"""Our application on Ray Serve: what it asks for, its start and its removal."""

import logging
import math
import os
import re
import socket
import time
from collections.abc import Callable

import psutil
import ray
from ray import serve
from ray.serve.config import RequestRouterConfig

from engines.cluster.options import ClusterOptions, ReplicaSetup
from engines.cluster.replica import Replica
from engines.cluster.router import NearestReplica
from engines.errors import LoadError, UnsupportedError

log = logging.getLogger(__name__)
START_SECONDS = 180
_REMOVAL_SECONDS = 10
_QUIET = {"log_level": "WARNING", "enable_access_log": False}
_OURS = f"terrarium-{re.sub(r'[^A-Za-z0-9.-]', '-', socket.gethostname())}-"
_AUTOSCALING = {
    "target_ongoing_requests": 8,  # on a CPU, a larger batch adds little to the total and slows every reply
    "look_back_period_s": 15,
    "upscale_delay_s": 5,
    "downscale_delay_s": 300,
}


class Deployment:
    """Named after this process, so that several servers can share a cluster."""

    def __init__(self, options: ClusterOptions, setup: ReplicaSetup) -> None:
        self._name, self._options = f"{_OURS}{os.getpid()}", options
        threads, gpus = options.replica_threads, _replica_gpus(options, setup)
        self._needs = f"{threads} CPUs" + (f" and {gpus:g} GPUs" if gpus else "")
        bounds = {"min_replicas": options.replicas, "max_replicas": options.most_replicas}
        scales = options.most_replicas > options.replicas
        replicas = serve.deployment(
            Replica,
            **{"autoscaling_config": _AUTOSCALING | bounds} if scales else {"num_replicas": options.replicas},
            ray_actor_options={"num_cpus": threads, "num_gpus": gpus},
            max_ongoing_requests=100_000,  # the front admits requests, and a replica's scheduler queues them
            request_router_config=RequestRouterConfig(
                request_router_class=NearestReplica, request_routing_stats_period_s=1
            ),
            health_check_period_s=2,
            health_check_timeout_s=10,
            graceful_shutdown_wait_loop_s=0.2,
            graceful_shutdown_timeout_s=300,  # a replica that is scaled away finishes its replies
            max_constructor_retry_count=3,
            logging_config=_QUIET,
        )
        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        serve.start(proxy_location="Disabled", logging_config=_QUIET)  # we use handles, so Serve needs no port
        _remove_abandoned()
        target = serve.RunTarget(replicas.bind(setup, threads, gpus), self._name, route_prefix=None)
        (self.handle,) = serve.run_many([target], wait_for_applications_running=False)

    def wait(self) -> None:
        """For all the replicas; after `START_SECONDS`, one will do."""
        _poll(lambda: self._running() >= self._options.replicas, START_SECONDS)
        if not (running := self._running()):
            raise LoadError(
                f"No replica started within {START_SECONDS} seconds. Each needs {self._needs} free on one node: "
                "see `ray status`, and lower --threads or --replica-gpus."
            )
        if running < self._options.replicas:
            log.warning("Only %d replicas have started. The others wait for %s each.", running, self._needs)

    def remove(self) -> None:
        serve.delete(self._name, _blocking=False)
        _poll(lambda: self._name not in serve.status().applications, _REMOVAL_SECONDS)

    def _running(self) -> int:
        application = serve.status().applications[self._name]
        parts = application.deployments.values()
        if application.status == "DEPLOY_FAILED":
            story = "\n".join([application.message, *(part.message for part in parts)])
            raise LoadError(
                f"The replicas did not start ({story.strip().splitlines()[-1].strip()}). "
                "Every node needs this version of Terrarium, with its `ray` extra."
            )
        return sum(part.replica_states.get("RUNNING", 0) for part in parts)


def _replica_gpus(options: ClusterOptions, setup: ReplicaSetup) -> float:
    """Unless the host says otherwise, a GPU each, or an even share if there are more replicas than GPUs."""
    device = setup.load_options.device
    if options.gpus is not None:
        return options.gpus
    if device not in ("auto", "cuda"):
        return 0
    if gpus := ray.cluster_resources().get("GPU", 0):
        return math.floor(100 / math.ceil(options.most_replicas / gpus)) / 100
    if device == "cuda":
        raise UnsupportedError("--device cuda needs a GPU, and Ray sees none. If it will add some, set --replica-gpus.")
    return 0


def _remove_abandoned() -> None:
    """What servers on this machine left behind when they were killed."""
    for name in serve.status().applications:
        if (match := re.fullmatch(rf"{re.escape(_OURS)}([0-9]+)", name)) and not psutil.pid_exists(int(match[1])):
            serve.delete(name, _blocking=False)


def _poll(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)
