"""Points a failure of the user's code back at their own lines."""

import logging
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from engines.errors import EngineError, LoadError
from engines.machine import is_out_of_memory

log = logging.getLogger(__name__)


@contextmanager
def blamed(folder: Path, kind: type[EngineError], passing: type[Exception] = EngineError) -> Iterator[None]:
    """Visitors are told the file and line. The host's log also gets the code and the exception's own words."""
    try:
        yield
    except passing:
        raise
    except BaseException as error:
        is_ctrl_c = isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()
        if is_ctrl_c or (isinstance(error, Exception) and is_out_of_memory(error)):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if is_own(frame.filename, folder)]
        words = type(error).__name__
        with suppress(BaseException):  # its attributes are the user's code too
            words = "".join(traceback.format_exception_only(error)).rstrip()
        lines = "".join(traceback.format_list(own or frames[-3:]))
        marks = {} if kind is LoadError else {"may_quote_prompt": words.removeprefix(f"{type(error).__name__}: ")}
        log.error("The model's code failed:\n%s%s", lines, words, extra=marks)
        where = f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        missing = f" (no module {error.name})" if isinstance(error, ModuleNotFoundError) else ""
        raise kind(
            f"The model's code raised {type(error).__name__}{missing}{where}. The host's log has the details."
        ) from error


def is_own(file: object, folder: Path) -> bool:
    """A project's folder often holds its virtual environment, or even Terrarium itself."""
    if not isinstance(file, str) or not (path := Path(file)).is_relative_to(folder):
        return False
    return "site-packages" not in path.relative_to(folder).parts and not path.is_relative_to(Path(__file__).parents[1])
