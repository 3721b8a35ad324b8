"""From a model to its checked program: record, follow, bind, simplify, lower, check."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from engines.compiler import check
from engines.compiler.binding.bind import Bound, bind
from engines.compiler.binding.experts import add_switches, first_choices
from engines.compiler.ir import Read, ordered
from engines.compiler.lower import lower
from engines.compiler.recording.recorder import Forcing, TooLarge, record
from engines.compiler.recording.tape import Tape
from engines.compiler.refusal import Refusal, TooShort
from engines.compiler.simplifying import simplify
from engines.compiler.store import Store
from engines.compiler.subject import Subject

LONGEST_CONTEXT = 32_768
_LENGTHS = 13, 45, 141, 525  # to follow; a pattern shows if it reaches back less than half of one
_MOST_FOLLOWED = 1 << 28  # numbers in all of a tape's tensors


@dataclass(frozen=True)
class Program:
    logits: Read
    context_length: int  # less than the model's, if that is too long to record


def derive(subject: Subject, report: Callable[[float], None] = lambda share: None) -> Program:
    """Raises `Refusal`. `report` is told how much of the work is done."""
    longest = subject.context_length
    lengths = [longest] if subject.whole_windows else sorted({min(length, longest) for length in _LENGTHS})
    refusal: Refusal | None = None
    for length in lengths:
        try:
            short = record(subject, length, first_choices)
            if refusal and sum(short.sizes) > _MOST_FOLLOWED:
                break
            return _attempt(subject, short, report)
        except TooLarge as error:
            raise refusal or error from None
        except TooShort as error:
            refusal = error if error.where or not refusal else refusal
    assert refusal is not None
    raise refusal


def _attempt(subject: Subject, short: Tape, report: Callable[[float], None]) -> Program:
    store = Store(subject, short)
    report(0.1)
    sketch = store.sketch(short)
    report(0.4)
    long = _longest_tape(subject, short)
    report(0.5)
    bound = bind(sketch, short, long)
    if short.routers:
        add_switches(bound, list(short.routers), partial(_bound_with, subject, store, short.length, long.length))
    logits = simplify(bound.logits)
    report(0.6)
    nodes = ordered([logits])
    lengths = [length for length in check.SHORT_LENGTHS if length < long.length]
    lengths = lengths[-1:] if store.is_checked else [*lengths, check.long_length(subject, nodes, long.length)]
    chooses = any(node.kind == "top" for node in nodes)
    check.check(subject, lower(logits), lengths, rounds=short.rounds_activations, chooses=chooses)
    store.save()
    return Program(logits, long.length)


def _longest_tape(subject: Subject, short: Tape) -> Tape:
    length = min(subject.context_length, LONGEST_CONTEXT)
    while length > short.length:
        try:
            return record(subject, length, first_choices, short)
        except TooLarge:
            if (length := length // 2) <= short.length:
                raise
    return short


def _bound_with(subject: Subject, store: Store, length: int, long_length: int, forcing: Forcing) -> Bound:
    short = record(subject, length, forcing)
    long = record(subject, long_length, forcing, short) if long_length > length else short
    return bind(store.sketch(short), short, long)
