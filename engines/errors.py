"""Failures that a user can act on. Each message names the cause and the next step."""


class EngineError(Exception):
    """The base of every failure below."""


class LoadError(EngineError):
    """A model could not be loaded. Nothing of it is kept, so a later try starts afresh."""


class SourceError(LoadError):
    """The model's files could not be found or fetched."""


class CheckpointError(LoadError):
    """A file is damaged, or does not hold what its family needs."""


class UnsupportedError(LoadError):
    """The model or the options ask for something that is not implemented."""


class NotEnoughMemoryError(EngineError):
    """The model or a request does not fit in memory."""


class BusyError(EngineError):
    """There is no room for the request now, here or at a remote endpoint. It has not started."""

    def __init__(self, message: str, retry_after: float = 5.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds


class RequestError(EngineError, ValueError):
    """A prompt or a sampling setting is invalid."""


class ContextLengthError(RequestError):
    """The prompt does not fit the model's context."""


class GenerationError(EngineError):
    """The model failed while it ran, for example with NaN logits."""


class UnloadedError(GenerationError):
    """The engine was closed under the request, through no fault of the model's."""

    def __init__(
        self, message: str = "The model has been unloaded, or the server is stopping. Try again soon."
    ) -> None:
        super().__init__(message)


class StuckError(LoadError, GenerationError):
    """The model hung while it loaded or ran, and the pool has given up on it."""


class ReplicaLostError(GenerationError):
    """The replica stopped in the middle of this work. Another could do it from the start."""


class RemoteError(GenerationError):
    """A remote endpoint failed, fell silent or broke off. The message holds neither its address nor its key."""
