"""Writes what was found in a folder as a `terrarium.toml`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from engines import CatalogEntry, CheckpointError, LoadError
from engines.families import USUAL_NAMES
from engines.files.opening import open_files
from engines.finding.candidates import Candidate
from engines.finding.expressions import UNKNOWN
from engines.finding.questions import Question, plain_settings
from engines.finding.search import likely_classes
from engines.foreign.user_code import entry_point
from engines.loading.survey import Survey, survey

_HEAD = (
    "# What Terrarium found in this folder. Correct what is wrong.",
    "# To change a value that is a comment, take its # away. It then also holds for the checkpoints of later runs.",
    "version = 1",
)


def findings_file(entry: CatalogEntry) -> tuple[str, str] | None:
    """The file and what is left to do, or None if the folder has no model that could do without `build`."""
    classes: list[Candidate] = []
    try:
        files = open_files(entry, USUAL_NAMES, lambda progress: None)
        if not files.has_checkpoint or entry_point(
            open_files(replace(entry, trusted=True), USUAL_NAMES, lambda _: None)
        ):
            return None
        if (classes := likely_classes(files)) and not entry.trusted:
            choices = [each.key for each in classes]
            return _text(
                _answers({"model": choices})
            ), "Its sizes are known only by running its code: add --trust-code."
        return _text(_found(survey(entry))), ""
    except Question as question:
        return _text(_answers(question.answers)), str(question)
    except LoadError as error:
        # A model.py that is only a starting point would stand in the way of a model that needs none.
        needs_code = isinstance(error, CheckpointError) and not classes
        return None if needs_code else (_text(iter(())), str(error))


def _text(lines: Iterator[str]) -> str:
    return "\n".join([*_HEAD, "", *lines, ""])


def _found(found: Survey) -> Iterator[str]:
    origins = {origin.part: origin for origin in found.origins}
    yield from (f"# {origins[part]}" for part in ("Code", "Checkpoint", "Tokenizer", "Template"))
    if found.fit:
        yield _line("model", found.fit.maker.candidate.key)
    context, start = origins["Context"], origins["Start token"]
    yield _line("context_length", found.context_length, context.source or "a guess", context.inferred)
    yield _line("start_token", found.start[0] if found.start else False, start.value, start.inferred)
    if found.fit:
        yield "\n[sizes]"
        for name, each in plain_settings(found.fit).items():
            yield _line(name, each.value, f"from {each.source}", in_force=False)


def _answers(answers: Mapping[str, Any]) -> Iterator[str]:
    for key, value in answers.items():
        if key == "found":
            yield from (
                _line(n, e.value, f"from {e.source}", False) for n, e in value.items() if n not in answers["sizes"]
            )
        elif isinstance(value, list):
            yield f"# Take the # from the {key} of training."
            yield from (_line(key, choice, in_force=False) for choice in value)
        elif isinstance(value, Mapping):
            yield f"\n[{key}]"
            for name, size in value.items():
                yield f"# {name} =   # fill this in, as it was in training" if size is UNKNOWN else _line(name, size)
        else:
            yield _line(key, value)


def _line(key: str, value: object, remark: str = "", in_force: bool = True) -> str:
    line = f"{'' if in_force else '# '}{key} = {json.dumps(value, ensure_ascii=False)}"
    return f"{line}  # {' '.join(remark.split())}" if remark else line
