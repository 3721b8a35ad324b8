"""Hands a foreign torch model to the compiler."""

import inspect
import logging
import random
from collections.abc import Callable
from pathlib import Path
from types import CodeType

import torch
from torch import Tensor

from engines.compiler.derive import Program, derive
from engines.compiler.refusal import Refusal
from engines.compiler.subject import Subject
from engines.errors import RequestError
from engines.foreign.model import ForeignModel, logits_tensor
from engines.text import SAMPLE
from engines.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)
_TEXT_TOKENS = 64


def subject_of(model: ForeignModel, tokenizer: Tokenizer) -> Subject:
    """`model` is a torch model that has been inspected."""
    assert model.module is not None
    forward = model.on_tensors or model.module

    def logits(ids: Tensor) -> Tensor:
        rows = logits_tensor(forward(ids))
        return rows.clamp(min=1e-38).log() if model.gives_probabilities else rows

    try:
        text = tokenizer.encode(SAMPLE.read_text("utf-8"))
    except RequestError:  # a character table of another alphabet
        text = random.Random(0).choices(range(tokenizer.size), k=_TEXT_TOKENS)
    functions = map(_forward_code, model.module.modules())
    files = {*model.folder.glob("*.py"), *(Path(code.co_filename) for code in functions if code)}
    return Subject(
        module=model.module,
        logits=logits,
        context_length=model.window,
        token_count=tokenizer.size,
        device=torch.device(model.device),
        whole_windows=model.pads,
        text=text[:_TEXT_TOKENS],
        code=b"".join(file.read_bytes() for file in sorted(files) if file.is_file()),
    )


def compile_or_refuse(subject: Subject, report: Callable[[float], None]) -> Program:
    """Whatever goes wrong in the compiler, the model can still run as it is."""
    try:
        return derive(subject, report)
    except Refusal as refusal:
        if not refusal.where and (code := _forward_code(subject.module)):  # no one line is to blame
            refusal.where = f"{Path(code.co_filename).name}, line {code.co_firstlineno}"
        raise
    except Exception as error:
        log.warning("The compiler failed", exc_info=error)
        raise Refusal(f"the compiler failed with {type(error).__name__}") from None


def _forward_code(module: torch.nn.Module) -> CodeType | None:
    return getattr(inspect.unwrap(module.forward), "__code__", None)
