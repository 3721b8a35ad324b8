"""A sequence's state as pages of history and one block of carry. Copies share the pages that are full."""

from array import array
from dataclasses import dataclass, field

import numpy as np

from engines.backends.native.kernels.records import PAGE
from engines.backends.native.memory import address, aligned, mapped, round_up


@dataclass
class StateLayout:
    """Gives each layer its offset within a page, or within the carry."""

    page_bytes: int = 0
    carry_bytes: int = 0

    def add_history(self, size: int) -> int:
        offset, self.page_bytes = self.page_bytes, self.page_bytes + round_up(size)
        return offset

    def add_carry(self, size: int) -> int:
        offset, self.carry_bytes = self.carry_bytes, self.carry_bytes + round_up(size)
        return offset


@dataclass
class NativeState:
    layout: StateLayout
    length: int = 0
    _pages: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._carry = aligned(self.layout.carry_bytes, np.uint8)
        self.carry_address = address(self._carry)
        self._page_table = array("q", map(address, self._pages))

    @property
    def page_table_address(self) -> int:
        return self._page_table.buffer_info()[0]

    @property
    def nbytes(self) -> int:
        return len(self._pages) * self.layout.page_bytes + self.layout.carry_bytes

    def reserve(self, length: int) -> None:
        while self.layout.page_bytes and len(self._pages) * PAGE < length:
            self._pages.append(mapped(self.layout.page_bytes))
            self._page_table.append(address(self._pages[-1]))

    def fork(self, length: int) -> "NativeState":
        full = length // PAGE
        copy = NativeState(self.layout, length, self._pages[:full])
        copy._carry[:] = self._carry
        copy.reserve(length)
        if len(copy._pages) > full:
            copy._pages[full][:] = self._pages[full]
        return copy
