"""The only code that is known by name: a few functions of transformers, replaced for the thread that records.

A chunked scan has no position-by-position form to follow, but transformers has the same scan as a recurrence.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from engines.compiler.recording.writer import Writer

_writer: ContextVar[Writer | None] = ContextVar("writer", default=None)
_lock = threading.Lock()
_users: Counter[tuple[Any, str]] = Counter()


def _gated_delta_rule(writer: Writer, code: Any, *inputs: Tensor, g: Tensor, beta: Tensor, **options: Any) -> Any:
    length = g.shape[1]
    turns = writer.turns(length)
    y, state = code.torch_recurrent_gated_delta_rule(*(x[:, :turns] for x in (*inputs, g, beta)), **options)
    return writer.lengthened(y, 1, length), state


def _mamba2_scan(
    writer: Writer, code: Any, x: Tensor, step: Tensor, decay: Tensor, write: Tensor, read: Tensor, **options: Any
) -> Any:
    batch, length, heads, width = x.shape
    step = torch.nn.functional.softplus(step + options["dt_bias"]).clamp(*options["dt_limit"])[..., None]
    state = x.new_zeros(batch, heads, width, write.shape[-1])
    rows = [
        code.mamba2_selective_state_update(
            state, x[:, t], step[:, t], decay[:, None, None], write[:, t], read[:, t], options["D"][:, None]
        )
        for t in range(writer.turns(length))
    ]
    y = writer.lengthened(torch.stack(rows, 1), 1, length)
    return (y, state) if options.get("return_final_states") else y


_STAND_INS: dict[str, Callable[..., Any]] = {
    "torch_chunk_gated_delta_rule": _gated_delta_rule,
    "mamba2_chunk_scan": _mamba2_scan,
    "warn_if_padding_and_no_attention_mask": lambda *_: None,  # it looks at the ids, but only to warn
}


@contextmanager
def standing_in(model: torch.nn.Module, writer: Writer) -> Iterator[None]:
    classes = {base for module in model.modules() for base in type(module).__mro__}
    classes = {kind for kind in classes if kind.__module__.startswith("transformers.")}
    owners = classes | {sys.modules[kind.__module__] for kind in classes}
    places = [(owner, name) for owner in owners for name in _STAND_INS if name in vars(owner)]
    token = _writer.set(writer)
    with _lock:
        for owner, name in places:
            if not _users[owner, name]:
                setattr(owner, name, _switch(owner, name))
        _users.update(places)
    try:
        yield
    finally:
        _writer.reset(token)
        with _lock:
            _users.subtract(places)
            for owner, name in places:
                if not _users[owner, name]:
                    setattr(owner, name, getattr(owner, name).original)


def _switch(owner: Any, name: str) -> Callable[..., Any]:
    original = vars(owner)[name]

    def either(*args: Any, **kwargs: Any) -> Any:
        writer = _writer.get()
        return _STAND_INS[name](writer, owner, *args, **kwargs) if writer else original(*args, **kwargs)

    either.original = original  # type: ignore[attr-defined]
    return either
