"""Keeps what visitors write out of the log.

No line of ours holds a prompt, but an exception's own words may quote one. So a failure is logged with its kind and
its traceback, and without those words.
"""

import logging
import os
import traceback

_LEFT_OUT = "(its words may quote a prompt; --log-details shows them)"
_LOADING = ("engines.pool", "engines.backends")  # loggers that see no prompt


def without_words(record: logging.LogRecord) -> bool:
    """A logging filter. It rewrites records, and drops none."""
    if record.name.startswith(_LOADING):
        return True
    if words := getattr(record, "may_quote_prompt", None):  # the end of the message, marked by its author
        record.msg, record.args = record.getMessage().removesuffix(words) + _LEFT_OUT, None
    if record.exc_info and (error := record.exc_info[1]):
        record.exc_text, record.exc_info = "\n\n".join(_outline(error, set())), None
        if record.name == "asyncio":  # its further lines repeat the exception
            record.msg, record.args = record.getMessage().partition("\n")[0], None
    return True


def _outline(error: BaseException, seen: set[int]) -> list[str]:
    """The tracebacks of an exception's causes, and then its own."""
    if id(error) in seen:
        return []
    seen.add(id(error))
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    causes = [*([cause] if cause else []), *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    words = os.strerror(error.errno) if isinstance(error, OSError) and isinstance(error.errno, int) else _LEFT_OUT
    frames = "".join(traceback.format_tb(error.__traceback__))
    own = f"Traceback (most recent call last):\n{frames}{type(error).__name__}: {words}"
    return [*(text for earlier in causes for text in _outline(earlier, seen)), own]
