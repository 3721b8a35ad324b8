"""Learns how a torch module wants its ids, and gives it the one form that the rest expects: [B, T] to [B, T, V]."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from engines.errors import UnsupportedError
from engines.foreign.model import logits_tensor

_PROBE_LENGTH, _MOST_PADDING = 12, 1024
Mask = Callable[[Tensor], Tensor]  # from what each position may see
_MASKS: tuple[Mask, ...] = (lambda seen: seen.float().log(), torch.logical_not, lambda seen: seen)


class Calling(NamedTuple):
    call: Callable[[Tensor], Any]
    time_major: bool = False  # the module takes [T, B]


def calling(module: torch.nn.Module) -> Calling:
    """If it sees later tokens and takes a mask, it gets the first kind of causal mask that it understands."""
    device = next(module.parameters(), torch.empty(0)).device
    plain = _calling(module, None, device)
    if not _mask_parameter(module) or is_causal(plain.call, device, if_it_fails=False):
        return plain
    masked = (_calling(module, mask, device) for mask in _MASKS)
    return next((each for each in masked if is_causal(each.call, device, if_it_fails=False)), plain)


def is_causal(call: Callable[[Tensor], Any] | None, device: torch.device, if_it_fails: bool = True) -> bool:
    with suppress(Exception), torch.no_grad():
        assert call is not None
        first, second = (logits_tensor(call(ids[None])) for ids in torch.tensor([[0, 1, 0], [0, 1, 1]], device=device))
        return first.shape[1] == 1 or torch.allclose(first[:, :2], second[:, :2], rtol=1e-3, atol=1e-4)
    return if_it_fails


def _calling(module: torch.nn.Module, mask: Mask | None, device: torch.device) -> Calling:
    """A module that takes [T, B] accepts [1, T] too, and returns the right shape with each token read alone."""
    by_rows, by_columns = _caller(module, 0, mask), _caller(module, 1, mask)
    with suppress(Exception), torch.no_grad():  # the first plain call says what is wrong
        ids = torch.tensor([[0, 1, 1], [1, 1, 1]], device=device)
        if not _reads_context(by_rows, ids[:, None]) and _reads_context(by_columns, ids[:, :, None]):
            swapped = logits_tensor(by_columns(ids[0, :, None])).shape[0] > 1

            def call(ids: Tensor) -> Tensor:
                logits = logits_tensor(by_columns(ids.T.contiguous()))
                return logits.transpose(0, 1) if swapped else logits

            return Calling(call, time_major=True)
    return Calling(by_rows)


def predictor(module: torch.nn.Module) -> tuple[torch.nn.Module, Tensor]:
    """The module that gives logits, with some of them. A training wrapper may give a loss, or have no forward pass."""
    tables = [inner.num_embeddings for inner in module.modules() if isinstance(inner, torch.nn.Embedding)]
    ids = torch.arange(_PROBE_LENGTH)[None] % max(tables, default=2)
    try:
        with torch.no_grad():
            logits = _probe(module, ids, tables)
        if logits.dim() != 3 or (tables and not any(_same_vocabulary(logits.shape[2], rows) for rows in tables)):
            raise UnsupportedError(
                f"{type(module).__name__} returns {list(logits.shape)} for ids. It should return logits [B, T, V]."
            )
    except Exception:
        count = len(list(module.parameters()))
        inner = next((child for child in module.children() if len(list(child.parameters())) == count), None)
        if inner is None:
            raise
        with suppress(Exception):
            return predictor(inner)
        raise
    return module, logits[:, -1]


def _probe(module: torch.nn.Module, ids: Tensor, tables: list[int]) -> Tensor:
    call = calling(module).call
    try:
        return logits_tensor(call(ids))
    except Exception:
        for length in sorted(tables)[:-1]:  # it may take only whole windows, as long as its table of positions
            with suppress(Exception):
                return logits_tensor(call(ids.repeat(1, length)[:, :length]))
        raise


def _same_vocabulary(logits: int, rows: int) -> bool:
    """Either may be padded."""
    return abs(logits - rows) <= min(_MOST_PADDING, rows // 4)


def _further_parameters(module: torch.nn.Module) -> list[inspect.Parameter]:
    with suppress(ValueError):  # TorchScript has no signature
        further = list(inspect.signature(module.forward).parameters.values())[1:]
        return [each for each in further if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return []


def _mask_parameter(module: torch.nn.Module) -> str:
    return next(
        (each.name for each in _further_parameters(module) if "mask" in each.name and "pad" not in each.name), ""
    )


def _caller(module: torch.nn.Module, batch_axis: int, mask: Mask | None) -> Callable[[Tensor], Any]:
    """Further arguments that have no default, such as targets or a recurrent state, start as nothing."""
    required, mask_name = (
        [each.name for each in _further_parameters(module) if each.default is each.empty],
        _mask_parameter(module),
    )
    fresh_state = next(filter(callable, (getattr(module, name, None) for name in ("init_hidden", "init_state"))), None)

    def call(ids: Tensor) -> Any:
        more = dict.fromkeys(required)
        if fresh_state and len(required) == 1:
            more[required[0]] = fresh_state(ids.shape[batch_axis])
        if mask:
            length = ids.shape[1 - batch_axis]
            more[mask_name] = mask(torch.ones(length, length, dtype=torch.bool, device=ids.device).tril())
        output = module(ids, **more)
        if isinstance(output, tuple) and len(output) > 1 and getattr(output[0], "ndim", 0) == 0:  # the loss comes first
            output = output[1:]
        first = output[0] if isinstance(output, tuple) and output else output
        if isinstance(first, Tensor) and first.dim() == 2 and len(first) == ids.numel():  # flattened for the loss
            return first.view(*ids.shape, -1)
        return output

    return call


def _reads_context(call: Callable[[Tensor], Any], pair: Tensor) -> bool:
    """Whether the first id moves the last logits."""
    try:
        first, second = (logits_tensor(call(ids)).flatten(0, -2)[-1] for ids in pair)
    except Exception:
        return False
    return not torch.allclose(first, second, rtol=1e-5, atol=1e-7)
