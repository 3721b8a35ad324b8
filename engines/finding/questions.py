"""What the search tells its user: each message names the cause and the line to add."""

import ast
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import torch

from engines.errors import CheckpointError, LoadError, UnsupportedError
from engines.files.manifest import NAME
from engines.files.model_files import ModelFiles
from engines.files.weights import listed
from engines.finding import names
from engines.finding.candidates import Candidate
from engines.finding.expressions import UNKNOWN
from engines.finding.fitting import Fit
from engines.finding.records import Value, Values, as_table
from engines.finding.tables import Tables
from engines.scripts.slices import last_name

WRITE_BUILD = "If the model takes more than its sizes to build, write a build(folder) in model.py."


class Question(CheckpointError):
    """`answers` has the keys of terrarium.toml that would settle it, as far as they are known."""

    def __init__(self, message: str, answers: Mapping[str, Any] = {}) -> None:
        super().__init__(message)
        self.answers = answers


def plain_settings(fit: Fit) -> Values:
    """Those that shape the model and can be written down."""
    settings = fit.settings.items()
    return {name: each for name, each in settings if fit.matters(name) and isinstance(each.value, int | float | str)}


def summary(fit: Fit) -> str:
    return repr(sorted((name, repr(each.value)) for name, each in fit.settings.items() if fit.matters(name)))


def sizes_line(sizes: Mapping[str, Any]) -> str:
    pairs = (f"{name} = {'N' if value is UNKNOWN else json.dumps(value)}" for name, value in sizes.items())
    return f"sizes = {{ {', '.join(pairs)} }}"


def ask_what_is_open(files: ModelFiles, fit: Fit) -> None:
    stated, candidate = files.manifest.sizes, fit.maker.candidate
    if not fit.maker.takes_anything and (strange := sorted(stated.keys() - fit.maker.defaults.keys())):
        taken = ", ".join(fit.maker.defaults) or "none"
        if strange := sorted(set(strange) - files.scripts.overridden - fit.maker.inner_names(fit.values)):
            raise CheckpointError(
                f"`sizes` in {NAME} has `{strange[0]}`, which {candidate} does not take. It takes: {taken}."
            )
    if not fit.questions:
        return
    wrong = next((each for each in fit.contradicted if each.source == fit.stated[fit.questions[0]].source), None)
    why = (
        f"and {wrong.source} are not those of training, as the other sizes show" if wrong else "and no file records it"
    )
    raise _open(files, fit, fit.questions, why)


def _open(files: ModelFiles, fit: Fit, asked: list[str], why: str) -> Question:
    candidate, sizes = fit.maker.candidate, {**files.manifest.sizes, **dict.fromkeys(asked, UNKNOWN)}
    return Question(
        f"{candidate} fits {files.weights.name}, but {' and '.join(f'`{name}`' for name in asked)} cannot be "
        f"told from its shapes, {why}. {_add(files)} {NAME}, "
        f"with N as it was in training: {sizes_line(sizes)}",
        {"model": candidate.key, "sizes": sizes, "found": plain_settings(fit)},
    )


def which(files: ModelFiles, first: Fit, second: Fit) -> Question:
    one, other = first.maker.candidate, second.maker.candidate
    if one != other:
        lines = [f'model = "{each.key}"' for each in (one, other)]
        return Question(
            f"Both {one} and {other} fit {files.weights.name}, and they predict differently. "
            f"Add one of these lines to {NAME}: {' or '.join(lines)}",
            {"model": [one.key, other.key]},
        )
    ours, theirs = plain_settings(first), plain_settings(second)
    differing = [name for name in ours if name in theirs and ours[name].value != theirs[name].value]
    if not differing:
        return Question(f"{one} fits {files.weights.name} in two ways, which predict differently. {WRITE_BUILD}")
    options = []
    for each in (ours, theirs):
        line = sizes_line({**files.manifest.sizes, **{name: each[name].value for name in differing}})
        options.append(f"{line} (as in {each[differing[0]].source})")
    sizes = {**files.manifest.sizes, **dict.fromkeys(differing, UNKNOWN)}
    return Question(
        f"{one} fits {files.weights.name} at two sets of sizes, which predict differently. "
        f"Add the line of training to {NAME}: {' or '.join(options)}",
        {"model": one.key, "sizes": sizes, "found": ours},
    )


def unconfirmed(files: ModelFiles, fit: Fit, tables: Tables, followed: bool) -> dict[str, Value]:
    """Values that training may have been given otherwise, with nothing to show for it.

    `followed` says whether the training script's way of building the model was understood, if there is such a script.
    """
    discredited = {each.source for each in fit.contradicted}
    settings = plain_settings(fit)
    for each in fit.settings.values():  # a configuration within the configuration
        inner = (as_table(each.value) or {}).items() if each.overridable or each.source == fit.default_source else ()
        settings = {
            name: replace(each, value=value) for name, value in inner if isinstance(value, int | float | str)
        } | settings
    unsure, disputed = {}, []
    for name, each in settings.items():
        if (
            name in files.manifest.sizes
            or name.endswith("_id")
            or name.lower() in names.CONTEXT
            or not fit.matters(name)
        ):
            continue
        rivals = list(tables.rivals(name, each.value)) if each.source == fit.default_source else []
        doubted = each.overridable or each.source in discredited or (each.source.endswith(".py") and not followed)
        doubted |= each.source == fit.default_source and bool(tables.records.unreadable)
        if (doubted or rivals) and not (name in fit.settings and fit.leaves_trace(name)):
            unsure[name] = each
            disputed += [name] * (not followed and any(rival is not UNKNOWN for rival in rivals))
    if unsure and tables.records.unreadable:
        files.doubts.append(tables.records.unreadable)
    if disputed:
        raise _open(files, fit, disputed, "and training does not seem to have left it at its default")
    return unsure


def changed_after_building(files: ModelFiles, module: torch.nn.Module) -> Iterator[str]:
    """Such as `block.window = 3` in the training script, which is not run."""
    held = {
        (key, value)
        for inner in module.modules()
        for key, value in vars(inner).items()
        if isinstance(value, int | float | str)
    }
    for file in sorted(files.code.training_files):
        for node in files.code.nodes[file]:
            match node:
                case ast.Assign(targets=[ast.Attribute(value=owner, attr=key)], value=ast.Constant(value=value)):
                    differs = any(key == name and value != own for name, own in held)
                    if differs and last_name(owner) != "self" and not names.TRAINING_ONLY.fullmatch(key):
                        yield f"{file}, line {node.lineno}, sets `{key}`, and that line is not run. {WRITE_BUILD}"


def doubts(files: ModelFiles, unsure: Values) -> Iterator[str]:
    """Also of the globals and flags that the model's code has read."""
    for name, (value, file) in files.scripts.unsure.items():
        if callable(value):
            yield f"{file} defines {name} more than once, between trainings. Keep only the one of this checkpoint."
        elif isinstance(value, int | float | str) and not (
            names.TRAINING_ONLY.fullmatch(name) or names.VOCABULARY.fullmatch(name)
        ):
            unsure = {name: Value(value, file)} | unsure
    if unsure:
        sources = " and ".join(dict.fromkeys(each.source for each in unsure.values()))
        line = sizes_line({**files.manifest.sizes, **{name: each.value for name, each in unsure.items()}})
        yield (
            f"Nothing confirms some settings that are taken from {sources}. If they are right, or once you have "
            f"corrected them, {_add(files).lower()} {NAME}: {line}"
        )


def _add(files: ModelFiles) -> str:
    return "Make this the `sizes` of" if files.manifest.sizes else "Add this line to"


def misfit(files: ModelFiles, fit: Fit) -> CheckpointError:
    made = fit.builds.of(fit.values)
    problems = [] if isinstance(made, Exception) else [text for _, text in made[1]]
    sizes = {name: each.value for name, each in plain_settings(fit).items() if type(each.value) is int}
    advice = f" If the code is still that of training, correct this line and add it to {NAME}: {sizes_line(sizes)}"
    return CheckpointError(
        f"{files.weights.name} does not fit {fit.maker.candidate}, the nearest class: {listed(problems, '; ')}."
        + (advice if sizes else f" {WRITE_BUILD}")
    )


def no_class(files: ModelFiles, found: list[Candidate]) -> NoReturn:
    others = f" These may: {listed([each.key for each in found])}." if found else ""
    raise CheckpointError(
        f"`model` in {NAME} names {files.manifest.model}, but no such class has the checkpoint's tensors.{others}"
    )


def not_trusted(files: ModelFiles, found: list[Candidate]) -> tuple[LoadError, str]:
    """The refusal, and the warning in case a family can run it."""
    code = f"{found[0].file} in {files.source.label}"
    error = UnsupportedError(
        f"{code} seems to be this model's code, and code runs only with the host's consent. If you trust it, start "
        "Terrarium with --model for this source and add --trust-code."
    )
    return error, (
        f"{code} was passed over, so this runs as a built-in family. If training changed that code, the replies are "
        "wrong. Add --trust-code to run it."
    )
