"""The order of the checks, and which of them mean nothing once another has failed."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from typing import NamedTuple

from engines.checkup import code_checks, model_checks
from engines.checkup.findings import Finding, Verdict
from engines.checkup.start_check import start_token
from engines.checkup.subject import Subject
from engines.entry import CatalogEntry
from engines.errors import EngineError, GenerationError, RequestError
from engines.load_options import LoadOptions
from engines.loading import load_entry
from engines.protocol import Engine

_FEWEST_TOKENS = 4


class _Check(NamedTuple):
    name: str
    title: str
    run: Callable[[Subject], Verdict]
    needs: tuple[str, ...] = ("finite",)


_REPEATABLE = ("finite", "randomness")
_CHECKS = (
    _Check("round_trip", "Tokenizer round trip", model_checks.round_trip, ()),
    _Check("finite", "NaNs", code_checks.finite, ()),
    _Check("vocabulary", "Vocabulary and head", model_checks.vocabulary),
    _Check("randomness", "Randomness", code_checks.randomness),
    _Check("causality", "Future tokens", code_checks.causality, _REPEATABLE),
    _Check("length", "Length", code_checks.length, (*_REPEATABLE, "causality")),
    _Check("batch", "Batch", code_checks.batch, _REPEATABLE),
    _Check("cache", "Cache", code_checks.cache, (*_REPEATABLE, "causality", "length")),
    _Check("compiled", "Compiled", code_checks.compiled, ()),
    _Check("loss", "Loss", model_checks.loss, ("finite", "causality")),
    _Check("start_token", "Start token", start_token, ("finite", "causality", "loss")),
    _Check("int8", "Drift at int8", model_checks.int8_drift),
    _Check("replies", "Replies", model_checks.replies),
)


def run_checks(engine: Engine, entry: CatalogEntry, text: str) -> Generator[Finding, None, None]:
    if engine.info.remote:
        raise RequestError(
            f"{entry.name} runs on another server, and a checkup needs its tokenizer and logits. Check it there."
        )
    if doubts := " ".join(engine.info.doubts):
        yield Finding("loaded", "What was loaded", "warn", doubts, origins=engine.info.origins)
    elif origins := engine.info.origins:
        yield Finding("loaded", "What was loaded", "pass", "Check that these are what training used.", origins=origins)
    with ExitStack() as loaded:
        uncompiled = engine
        if engine.info.compiled:  # the checks of the code are for the code that its author wrote
            options = LoadOptions(engine.info.device, "float32", compile=False)
            uncompiled = loaded.enter_context(closing(load_entry(entry, options, lambda _: None, lambda _: None)))
        yield from _findings(Subject(engine, entry, text, uncompiled))


def _findings(subject: Subject) -> Generator[Finding, None, None]:
    failed: dict[str, str] = {}
    if len(subject.ids) < _FEWEST_TOKENS:
        meaning = f"The text is too short to check: this tokenizer makes only {len(subject.ids)} tokens of it."
        yield Finding("text", "Text", "fail", meaning, "Give a longer text, of the kind that the model was trained on.")
        return
    for check in _CHECKS:
        if obstacle := next((failed[name] for name in check.needs if name in failed), None):
            verdict = Verdict("skip", f"This cannot be told until “{obstacle}” passes.")
        else:
            try:
                verdict = check.run(subject)
            except EngineError as error:
                # Too little memory, or a prompt that does not suit the model, is not the model's fault.
                its_own = isinstance(error, GenerationError) or check.name == "finite"
                verdict = Verdict("fail" if its_own else "warn", "This check could not be finished.", str(error))
        if verdict.status == "fail":
            failed[check.name] = check.title
        yield Finding(check.name, check.title, **vars(verdict))
