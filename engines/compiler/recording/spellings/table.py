"""Where the spellings are collected."""

from collections.abc import Callable
from typing import Any

Spelling = Callable[..., Any]
SPELLINGS: dict[str, Spelling] = {}


def spells(*names: str) -> Callable[[Spelling], Spelling]:
    def register(spelling: Spelling) -> Spelling:
        SPELLINGS.update(dict.fromkeys(names, spelling))
        return spelling

    return register
