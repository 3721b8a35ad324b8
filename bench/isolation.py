"""Runs each contender in a process of its own, so that no thread pool or runtime is shared."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from bench.contenders import Workload

_contender: Any = None


def _start(kind: Callable[..., Any], *arguments: Any) -> None:
    global _contender
    _contender = kind(*arguments)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_contender, method)(*arguments)


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Isolated:
    def __init__(self, kind: Callable[..., Any], *arguments: Any) -> None:
        self._process = new_process()
        self._process.submit(_start, kind, *arguments).result()
        self.call("rate", Workload(1, 16, 4))

    def call(self, method: str, *arguments: Any) -> Any:
        result = self._process.submit(_call, method, *arguments).result()
        time.sleep(0.1)  # lets its threads stop spinning before the next turn
        return result

    def close(self) -> None:
        self._process.shutdown()
