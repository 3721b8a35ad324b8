"""The front's end of an order: sends it, retries it if nothing has come of it, and cancels it."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from engines.cluster.connection import first_line
from engines.cluster.orders import Order
from engines.errors import BusyError, EngineError, ReplicaLostError

log = logging.getLogger(__name__)
ATTEMPTS = 3  # so that a request which itself ends replicas does not end them all
SILENCE_SECONDS = 60  # long enough for Serve to replace the only replica


class Caller:
    def __init__(self, handle: DeploymentHandle) -> None:
        self._handle = handle.options(method_name="carry_out", stream=True)

    async def results(self, order: Order) -> AsyncGenerator[Any, None]:
        """Once a result has been passed on, the order is never sent again, unless it is a load."""
        begun = False
        for _ in range(ATTEMPTS):
            try:
                async with aclosing(self._attempt(order)) as results:
                    async for result in results:
                        begun = order.work != "load"
                        yield result
                return
            except (RayError, RayServeException, TimeoutError) as error:
                _log_failure(order, error)
                if begun:
                    message = "The replica that was working on this stopped before the end. Try again."
                    raise ReplicaLostError(message) from None
                if isinstance(error, TimeoutError):
                    break
        raise BusyError("No replica could take this request. Try again in a moment.")

    async def _attempt(self, order: Order) -> AsyncGenerator[Any, None]:
        response, ended = self._handle.remote(order), False
        try:
            while not ended:
                async with asyncio.timeout(SILENCE_SECONDS):
                    batch = await anext(response, None)
                ended = batch is None
                for result in batch or ():
                    if isinstance(result, EngineError):
                        raise result
                    yield result
        finally:
            if not ended:
                with suppress(RayError, RayServeException):  # it raises again whatever kept the order from being sent
                    response.cancel()


def _log_failure(order: Order, error: Exception) -> None:
    words = first_line(error)  # Ray passes on those of whatever was raised on the way
    message = "A replica did not finish a request for %s (%s): %s"
    log.warning(message, order.entry.id, type(error).__name__, words, extra={"may_quote_prompt": words})
