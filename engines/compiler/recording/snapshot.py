"""Undoes what a forward pass does to its own model: tables that it caches, buffers that it fills, lists that grow."""

import copy
from typing import Any

import torch
from torch import Tensor

from engines.compiler.recording.constants import storage_of


class Snapshot:
    def __init__(self, model: torch.nn.Module) -> None:
        containers: list[Any] = []
        for module in model.modules():
            containers += [vars(module), *(x for x in vars(module).values() if isinstance(x, dict | list))]
        self._containers = [(container, copy.copy(container) if container else ()) for container in containers]
        held = (
            x for container in containers for x in (container.values() if isinstance(container, dict) else container)
        )
        self.storages = {storage_of(x) for x in held if isinstance(x, Tensor) and not x.is_sparse}
        self._overwritten: list[tuple[Tensor, Tensor]] = []

    def before_change(self, tensor: Tensor) -> None:
        if storage_of(tensor) in self.storages:
            self._overwritten.append((tensor, tensor.clone()))

    def restore(self) -> None:
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)
        for container, saved in self._containers:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(saved)
