"""The front's end of an order: sends it, retries it if nothing has come of it, and cancels it."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle, DeploymentResponseGenerator

from engines.cluster.connection import first_line
from engines.cluster.orders import Order
from engines.errors import BusyError, EngineError, GenerationError, ReplicaLostError

log = logging.getLogger(__name__)
ATTEMPTS = 3  # so that a request which itself ends replicas does not end them all
SILENCE_SECONDS = 60  # long enough for Serve to replace the only replica


class Caller:
    """Any event loop may call it."""

    def __init__(self, handle: DeploymentHandle) -> None:
        self._handle = handle.options(method_name="carry_out", stream=True)
        self._responses: set[DeploymentResponseGenerator] = set()
        self._closed = False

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
                self._refuse_if_closed()
                _log_failure(order, error)
                if begun:
                    message = "The replica that was working on this stopped before the end. Try again."
                    raise ReplicaLostError(message) from None
                if isinstance(error, TimeoutError):
                    break
        raise BusyError("No replica could take this request. Try again in a moment.")

    def close(self) -> None:
        """Fail the orders in progress."""
        self._closed = True
        for response in list(self._responses):
            _cancel(response)

    async def _attempt(self, order: Order) -> AsyncGenerator[Any, None]:
        self._refuse_if_closed()
        response, ended = self._handle.remote(order), False
        self._responses.add(response)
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
            self._responses.discard(response)
            if not ended:
                _cancel(response)

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise GenerationError("The model has been unloaded. Load it again.") from None


def _log_failure(order: Order, error: Exception) -> None:
    words = first_line(error)  # Ray passes on those of whatever was raised on the way
    message = "A replica did not finish a request for %s (%s): %s"
    log.warning(message, order.entry.id, type(error).__name__, words, extra={"may_quote_prompt": words})


def _cancel(response: DeploymentResponseGenerator) -> None:
    with suppress(RayError, RayServeException):  # it raises again whatever kept the order from being sent
        response.cancel()
