"""GET /health: whether the default model is ready. Asking starts its load, since clients poll until it is."""

import time

from fastapi.responses import JSONResponse

from api.errors import RETRY_SECONDS
from engines import EngineError, Lease, ModelPool


class Health:
    def __init__(self, pool: ModelPool) -> None:
        self._pool = pool
        self._attempt: Lease | None = None  # released at once, and kept only to learn how the load ended
        self._retry_at = 0.0

    async def health(self) -> JSONResponse:
        """Describes the default model, and starts its load. Needs no key."""
        model_id = self._pool.catalog.default.id
        loaded, failed = self._pool.status(model_id).state == "loaded", self._recently_failed()
        body = {"status": "healthy" if loaded else "loading", "model_loaded": loaded}
        if not loaded and failed:
            # Anyone may ask, so the cause stays in the log.
            detail = "The default model did not load, and will be tried again. The server's log has the cause."
            return JSONResponse({**body, "detail": detail}, 503, {"Retry-After": str(RETRY_SECONDS)})
        if not loaded and self._attempt is None:
            with self._pool.lease(model_id) as self._attempt:
                pass
        return JSONResponse(body)

    def _recently_failed(self) -> bool:
        """A pause after a failure keeps a polling client from retrying a download many times a second."""
        if self._attempt and self._attempt.ready():
            attempt, self._attempt = self._attempt, None
            try:
                attempt.engine()
            except EngineError:
                self._retry_at = time.monotonic() + RETRY_SECONDS
                return True
        return time.monotonic() < self._retry_at
