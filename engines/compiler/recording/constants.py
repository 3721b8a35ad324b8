"""Holds the constants that a tape refers to: each once, and as it was when it was used."""

from collections import defaultdict, deque
from typing import Any

import torch
from torch import Tensor

from engines.compiler.recording.tape import Given

_REMEMBERED = 3  # at each site; layers may take turns with a few masks


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def same(first: Any, second: Any) -> bool:
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        return type(first) is type(second) and first == second
    return identity(first) == identity(second) or (
        (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)
        and torch.equal(first, second)
    )


def identity(tensor: Tensor) -> tuple[object, ...]:
    """Equal for two views of the same numbers."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class Constants:
    def __init__(self, lasting: set[int]) -> None:
        """`lasting` is the storage that the model owns."""
        self._lasting = lasting
        self._by_storage: defaultdict[int, dict[object, Given]] = defaultdict(dict)
        self._recent: defaultdict[int, deque[Given]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def hold(self, value: Any, site: int) -> Given:
        if not isinstance(value, Tensor):
            return Given(value)
        value = value.data  # without its gradient
        storage, key = storage_of(value), identity(value)
        if given := self._by_storage.get(storage, {}).get(key):
            return given
        if storage not in self._lasting:  # a mask that each layer makes anew is kept once
            if given := next((given for given in self._recent[site] if same(given.value, value)), None):
                return given
            self._recent[site].append(given := Given(value))
        self._by_storage[storage][key] = given = given or Given(value)
        return given

    def before_change(self, tensor: Tensor) -> None:
        for given in self._by_storage.pop(storage_of(tensor), {}).values():
            given.value = given.value.clone()
