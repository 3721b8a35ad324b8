"""Hands a family its tensors, and refuses a checkpoint in which any is missing, misshapen or left over."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from engines.errors import CheckpointError

_MOST_LISTED = 8


class Weights:
    """`take` notes a misfit and returns a blank in its place, so that `verify` can list them all."""

    module: torch.nn.Module | None = None  # if the whole model was pickled
    choice = ""  # which weights these are, if the checkpoint holds several sets

    def __init__(self, name: str, tensors: Mapping[str, Tensor], extras: Mapping[str, Any]) -> None:
        self.name, self.extras = name, extras
        self.tensors = dict(tensors)
        self.parameters = 0
        self._unused = set(tensors)
        self._misfits: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self.tensors

    def shape(self, key: str, rank: int) -> tuple[int, ...]:
        """For reading dimensions; without them nothing else can be checked, so this fails at once."""
        if key not in self.tensors:
            raise self.refusal([*self._misfits, f"{key} is missing"])
        if len(shape := tuple(self.tensors[key].shape)) != rank or 0 in shape:
            raise self.refusal([*self._misfits, f"{key} is {list(shape)}, but should have {rank} dimensions"])
        return shape

    def integer(self, key: str) -> int:
        """A dimension that is stored as a tensor of one element."""
        self.require(self.tensors[key].numel() == 1, f"{self.describe(key)} should be a single number")
        return int(self.tensors[key].item())

    def count(self, pattern: str) -> int:
        """How many numbered things there are, where the pattern's group matches the number at the start of a key."""
        numbers = [int(match[1]) for key in self.tensors if (match := re.match(pattern, key))]
        if not numbers or max(numbers) >= len(self.tensors):
            raise self.refusal([f"the keys that match {pattern} are missing, or not numbered from 0"])
        return max(numbers) + 1

    def take(self, key: str, *shape: int) -> Tensor:
        tensor = self.tensors.get(key)
        self._unused.discard(key)
        if tensor is None:
            self._misfits.append(f"{key} {list(shape)} is missing")
        elif tuple(tensor.shape) != shape:
            self._misfits.append(f"{key} is {list(tensor.shape)}, not {list(shape)}")
        elif not tensor.is_floating_point() or tensor.itemsize < 2:
            self._misfits.append(f"{key} is {tensor.dtype}, and quantised checkpoints are not supported")
        else:
            self.parameters += tensor.numel()
            return tensor
        if len(self._misfits) > len(self.tensors) + _MOST_LISTED:  # a wild layer count must not run on
            raise self.refusal(self._misfits)
        return torch.zeros(()).expand(shape)

    def under(self, prefix: str) -> Callable[..., Tensor]:
        """`take` for the keys of one block."""
        return lambda key, *shape: self.take(prefix + key, *shape)

    def take_tied(self, keys: Iterable[str], *shape: int) -> Tensor:
        """One tensor that may be stored under any or all of these keys."""
        keys = list(keys)
        first, *copies = [key for key in keys if key in self] or keys[:1]
        for key in copies:
            self._unused.discard(key)
            if not self.same(first, key):
                self._misfits.append(f"{key} {list(self.tensors[key].shape)} should be tied to {first}, but differs")
        return self.take(first, *shape)

    def same(self, key: str, other: str) -> bool:
        first, second = self.tensors[key].detach(), self.tensors[other].detach()  # which reads what was left unread
        return first.shape == second.shape and (first.data_ptr() == second.data_ptr() or torch.equal(first, second))

    def ignore(self, pattern: str) -> None:
        """Let through the keys that match, such as tables that are computed afresh."""
        self._unused = {key for key in self._unused if not re.fullmatch(pattern, key)}

    def rename(self, new_name: Callable[[str], str]) -> None:
        renamed = {new_name(key): tensor for key, tensor in self.tensors.items()}
        if len(renamed) < len(self.tensors):
            clashes = [key for key, tensor in self.tensors.items() if renamed[new_name(key)] is not tensor]
            raise self.refusal([f"{self.describe(key)} has a namesake under another prefix" for key in clashes])
        self.tensors, self._unused = renamed, set(map(new_name, self._unused))

    def require(self, condition: object, complaint: str) -> None:
        if not condition:
            raise self.refusal([complaint])

    def divide(self, total: int, part: int, what: str) -> int:
        """An exact quotient, such as the number of heads."""
        self.require(part > 0 and total % part == 0, f"{what} would be {total} ÷ {part}, which is not a whole number")
        return total // part

    def describe(self, key: str) -> str:
        return f"{key} {list(self.tensors[key].shape)}"

    def verify(self) -> None:
        if problems := self._misfits + [f"{self.describe(key)} is unexpected" for key in sorted(self._unused)]:
            raise self.refusal(problems)

    def refusal(self, problems: list[str]) -> CheckpointError:
        return CheckpointError(
            f"{self.name} does not fit its model: {listed(problems, '; ')}. "
            "Check that it is the right checkpoint, whole, and that its configuration belongs to it."
        )


def listed(items: list[str], separator: str = ", ") -> str:
    more = len(items) - _MOST_LISTED
    return separator.join(items[:_MOST_LISTED] + [f"and {more} more"] * (more > 0))
