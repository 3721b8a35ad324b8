"""Where in the model's code an operation comes from."""

import os
import sys
import traceback
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType

import torch

from engines.compiler.refusal import Refusal

_LIBRARIES = f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[2]}{os.sep}"


def locate(outermost: FrameType, *, own_frames_only: bool) -> tuple[int, str]:
    """A number for the chain of calls from `outermost` to here, and the model's innermost file and line in it."""
    frame: FrameType | None = sys._getframe(1)
    chain, where = [], ""
    while frame is not None and frame is not outermost:
        number, place = _instruction(frame.f_code, frame.f_lasti, frame.f_code.co_filename)
        where = where or place
        if where and own_frames_only:
            break
        chain.append(number)
        frame = frame.f_back
    return hash(tuple(chain)), where


def as_refusal(error: Exception, doing: str) -> Refusal:
    """The exception's own words are a note, for the host's log alone."""
    if isinstance(error, Refusal):
        return error
    places = [_describe(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    refusal = Refusal(f"{doing} raised {type(error).__name__}", next(filter(None, reversed(places)), ""))
    refusal.add_note("".join(traceback.format_exception(error)))
    return refusal


def _describe(file: str, line: int | None) -> str:
    """Nothing for a line of torch's or of Terrarium's, which the user did not write."""
    return "" if file.startswith(_LIBRARIES) else f"{Path(file).name}, line {line}"


@lru_cache(maxsize=1 << 14)
def _instruction(code: CodeType, offset: int, file: str) -> tuple[int, str]:
    # Not the offset itself, which moves when Python specialises a call that has run often.
    span = next(islice(code.co_positions(), offset // 2, None))
    return hash((file, span)), _describe(file, span[0])
