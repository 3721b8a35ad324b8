"""From a model to its checked program: record, follow, bind, simplify, lower, check."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from engines.compiler.binding.bind import Bound, bind
from engines.compiler.binding.experts import add_switches, first_choices
from engines.compiler.check import Checker
from engines.compiler.following.codes import LATEST_TIME
from engines.compiler.ir import Read, listing, ordered
from engines.compiler.lower import lower
from engines.compiler.recording.recorder import MOST_STEPS, Forcing, TooLarge, TooManySteps, record
from engines.compiler.recording.tape import Tape
from engines.compiler.refusal import Refusal, TooShort
from engines.compiler.simplifying import simplify
from engines.compiler.store import Store, checked_as
from engines.compiler.subject import Subject
from engines.machine import return_memory

log = logging.getLogger(__name__)
LONGEST_CONTEXT = 32_768
_LEAST_CONTEXT = 1024  # a model that would keep less of its own is better off slow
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
    refusal = Refusal(f"it takes only whole windows, and {longest:,} tokens are too many to follow")
    for length in lengths:
        report(0)
        try:
            short = record(subject, length, first_choices)
            if length > _LENGTHS[0] and (sum(short.sizes) > _MOST_FOLLOWED or length > LATEST_TIME):
                break
            return _attempt(subject, short, report)
        except TooLarge as error:
            raise (error if length == lengths[0] else refusal) from None
        except TooShort as error:
            refusal = error if error.where or length == lengths[0] else refusal
    raise refusal


def _attempt(subject: Subject, short: Tape, report: Callable[[float], None]) -> Program:
    store = Store(subject, short)
    report(0.1)
    sketch = store.sketch(short)
    report(0.3)
    long = _longest_tape(subject, short, store.found.recorded_length)
    store.found.recorded_length = long.length
    report(0.4)
    bound = bind(sketch, short, long)
    if short.routers:
        add_switches(bound, list(short.routers), partial(_bound_with, subject, store, short.length, long.length))
    logits = simplify(bound.logits)
    longest = long.length
    del long, bound
    return_memory()  # the long pass leaves the heap full of holes
    report(0.5)
    if log.isEnabledFor(logging.DEBUG):
        log.debug("The program:\n%s", listing(logits))
    nodes = ordered([logits])
    checker, key = Checker(subject, lower(logits), nodes, short.rounds_activations), checked_as(subject, nodes)
    if key in store.found.checked:
        checker.briefly(longest)
    else:
        store.found.checked[key] = checker.thoroughly(longest)
    store.save()
    if (longest := store.found.checked[key]) < min(subject.context_length, _LEAST_CONTEXT):
        raise Refusal(f"it takes too many operations to record on more than {longest:,} tokens", _busiest(short))
    return Program(logits, longest)


def _longest_tape(subject: Subject, short: Tape, known_length: int) -> Tape:
    length = known_length or min(subject.context_length, LONGEST_CONTEXT)
    while length > short.length:
        try:
            return record(subject, length, first_choices, short)
        except TooManySteps:
            length = min(length // 2, short.length * MOST_STEPS // len(short.steps))
        except TooLarge:
            length //= 2
    return short


def _busiest(tape: Tape) -> str:
    return Counter(step.where for step in tape.steps).most_common(1)[0][0]


def _bound_with(subject: Subject, store: Store, length: int, long_length: int, forcing: Forcing) -> Bound:
    short = record(subject, length, forcing)
    long = record(subject, long_length, forcing, short) if long_length > length else short
    return bind(store.sketch(short), short, long)
