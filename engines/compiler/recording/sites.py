"""Where in the model's code an operation comes from."""

import sys
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType

import torch

_LIBRARIES = str(Path(torch.__file__).parent), str(Path(__file__).parents[2])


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


def describe(file: str, line: int | None) -> str:
    """Nothing for a line of torch's or of Terrarium's, which the user did not write."""
    return "" if file.startswith(_LIBRARIES) else f"{Path(file).name}, line {line}"


@lru_cache(maxsize=1 << 14)
def _instruction(code: CodeType, offset: int, file: str) -> tuple[int, str]:
    # Not the offset itself, which moves when Python specialises a call that has run often.
    span = next(islice(code.co_positions(), offset // 2, None))
    return hash((file, span)), describe(file, span[0])
