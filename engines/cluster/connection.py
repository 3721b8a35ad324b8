"""Starts a private Ray on this machine, or joins a running one."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future

from engines.cluster.options import ClusterOptions
from engines.errors import LoadError

_ANSWER_SECONDS = 5
JOIN_SECONDS = 30  # Ray itself would go on trying for many minutes
_OBJECT_STORE_BYTES = 256 << 20  # only logits and tokenizers pass through it
_LOCAL_DEFAULTS = {
    # Whatever its name says, this holds on every system: Ray then listens on loopback, not on an outside address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",  # Serve still gives each replica a port on every address
    "PYTHONWARNINGS": "ignore::DeprecationWarning",  # Ray warns of its own calls
    # Ray's housekeeping shares its cores with the compute threads here, and nothing reads its metrics.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "10000",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}


def connect(options: ClusterOptions) -> Callable[[], None]:
    """Returns what undoes it, which also ends every process of a local Ray."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if options.is_local:
        os.environ.update(_LOCAL_DEFAULTS | dict(os.environ))  # before the import, which reads some of them
        _start_local(options)
    else:
        _join(options.address)
    import ray

    return ray.shutdown


def _start_local(options: ClusterOptions) -> None:
    """On this thread, because Linux ends Ray's processes together with the thread that started them."""
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(
            "local",
            num_cpus=options.most_replicas * options.replica_threads,
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.WARNING,
        )
    except BaseException as error:
        ray.shutdown()
        if isinstance(error, Exception):
            raise LoadError(f"Ray did not start on this machine: {first_line(error)}") from error
        raise
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray puts its own in place


def _knock(address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS).close()
    except OSError as error:
        raise _unreachable(address, error.strerror or f"no answer in {_ANSWER_SECONDS} seconds") from None


def _join(address: str) -> None:
    if address != "auto":
        _knock(address)
    import ray

    joined: Future[object] = Future()

    def join() -> None:
        try:
            joined.set_result(ray.init(address, logging_level=logging.ERROR))
        except BaseException as error:
            joined.set_exception(error)

    threading.Thread(target=join, name="terrarium-join", daemon=True).start()
    try:
        joined.result(JOIN_SECONDS)
    except ray.exceptions.AuthenticationError:
        raise LoadError(
            f"The token for the Ray cluster at {address} is missing or wrong. Set RAY_AUTH_TOKEN to what "
            "`ray get-auth-token` prints on its head, or RAY_AUTH_MODE=disabled if the cluster was started so."
        ) from None
    except Exception as error:
        cause = first_line(error) if joined.done() else f"it did not answer as Ray in {JOIN_SECONDS} seconds"
        raise _unreachable(address, cause) from None


def _unreachable(address: str, cause: str) -> LoadError:
    return LoadError(
        f"The Ray cluster at {address} cannot be reached ({cause.rstrip('.')}). "
        "Check that its head is running and that this machine is one of its nodes, or use --ray local."
    )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
