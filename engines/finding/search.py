"""Decides which class of the folder's code, at which sizes, a checkpoint belongs to. Where that is open, it asks."""

import ast
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import torch

from engines.errors import CheckpointError, EngineError, LoadError, UnsupportedError
from engines.files.checkpoint_names import FAMILY_OF_NAME, OUTPUT_FOLDER
from engines.files.model_files import ModelFiles
from engines.files.sources import Folder, has_code
from engines.finding import names, questions
from engines.finding.candidates import Candidate, candidates, definitions_in
from engines.finding.fitting import Builds, Fit
from engines.finding.makers import makers
from engines.finding.recipes import Rank, recipes
from engines.finding.records import Records
from engines.finding.tables import Tables
from engines.foreign import torch_module
from engines.foreign.calling import predictor
from engines.foreign.undrawn import build_undrawn
from engines.scripts.blame import blamed
from engines.scripts.reading import Code

_MOST_FOLDERS_UP = 3


class CodeNotUsed(Exception):
    """The folder seems to have the model's code. A family may run it all the same, with a warning."""

    def __init__(self, error: LoadError, doubt: str) -> None:
        self.error, self.doubt = error, doubt


@dataclass
class Found:
    module: torch.nn.Module  # with its weights
    fit: Fit | None = None  # None for a model that was pickled whole
    doubts: list[str] = field(default_factory=list)


def likely_classes(files: ModelFiles, code: Code | None = None) -> list[Candidate]:
    """Without running anything."""
    code, config = code or files.code, None
    with suppress(CheckpointError):  # it may be a script's own, in any form
        config = files.config("config.json")
    if files.entry.family or not code.names or not files.has_checkpoint:
        return []
    names = None
    if config and config.get("model_type") and not files.manifest.model:  # the hub's format names its class
        if config.get("auto_map") or not (files.entry.trusted or isinstance(files.source, Folder)):
            return []
        if not (names := {node.name for _, node in definitions_in(code)} & set(config.get("architectures", ()))):
            return []
    return [each for each in candidates(code, files.weights.tensors) if not names or each.name in names]


def find_model(files: ModelFiles) -> Found | None:
    """None if the folder has no code for its checkpoint. Raises `CodeNotUsed`."""
    may_be_whole = files.entry.trusted and files.has_checkpoint and not files.entry.family
    may_be_whole = may_be_whole and files.checkpoint not in FAMILY_OF_NAME and ".safetensors" not in files.checkpoint
    if may_be_whole and (whole := files.weights.module):
        return Found(_unpickled(whole), doubts=list(questions.doubts(files, {})))
    found = likely_classes(files)
    if stated := files.manifest.model:
        found = [each for each in found if stated in (each.name, each.key, each.file)] or questions.no_class(
            files, found
        )
    if not found:
        _refuse_broken(files)
        _look_above(files)
        return None
    if not files.entry.trusted:
        raise CodeNotUsed(*questions.not_trusted(files, found))
    files.scripts.quiet = True
    model = Search(files).among(found)
    files.scripts.quiet = False
    return model


class Search:
    def __init__(self, files: ModelFiles) -> None:
        self._files, self._records = files, Records(files)
        self._tables = Tables(files.scripts, self._records)
        self._failures: dict[Candidate, BaseException] = {}
        self._misses: list[Fit] = []
        self._followed: dict[Fit, bool] = {}
        scripts, tensors = files.scripts, files.weights.tensors
        scripts.recorded = {name: each.value for name, each in self._records.values.items()}
        scripts.stated = files.manifest.sizes
        tables = [len(x) for key, x in tensors.items() if x.dim() == 2 and "pos" not in key and "wpe" not in key]
        # The text or the tokenizer may be gone. The shapes will show whether this stands in for them.
        scripts.spare = lambda name: tables[0] if tables and (names.VOCABULARY.fullmatch(name) or name == "V") else None

    def among(self, classes: list[Candidate]) -> Found:
        """A wrapper comes before the model within it, since it knows what it gave that model."""
        for _, group in groupby(classes, key=lambda each: each.prefix):
            fits = sorted((fit for candidate in group for fit in self.fits(candidate)), key=lambda pair: pair[0])
            for _, equals in groupby(fits, key=lambda pair: pair[0]):
                if found := self._the_one([fit for _, fit in equals]):
                    return found
        raise self._failure(classes)

    def fits(self, candidate: Candidate) -> Iterator[tuple[tuple[int, ...], Fit]]:
        """Each with its standing, where less is better."""
        files, sizes = self._files, self._files.manifest.sizes
        try:
            found = list(makers(candidate, files.scripts, files.weights.extras))
        except (Exception, SystemExit) as error:
            self._failures[candidate] = error
            return
        for maker in found:
            builds = Builds(maker, files.weights.tensors)
            calls = list(self._tables.calls(maker.target, ()))
            untrained = not any(call.file in files.code.training_files for call in calls)
            for rank, group in groupby(
                recipes(maker, files.code, self._tables, self._records, sizes), lambda r: r.rank
            ):
                fits = [Fit(builds, recipe.values, set(sizes)) for recipe in group]
                for fit in fits if all(fit.distance for fit in fits) else ():
                    fit.solve()
                self._misses += [fit for fit in fits if fit.distance]
                standings = [(_standing(fit, rank, untrained), fit) for fit in fits if not fit.distance]
                understood = not files.code.training_files or (rank <= Rank.ELSEWHERE and not untrained)
                self._followed |= dict.fromkeys(fits, understood or (bool(calls) and rank <= Rank.IN_TRAINING_FILE))
                yield from standings
                if any(not standing[0] for standing, _ in standings):
                    break

    def _the_one(self, fits: list[Fit]) -> Found | None:
        """Fits that predict alike are one model, however they are written."""
        distinct = {(fit.maker.candidate, questions.summary(fit)): fit for fit in reversed(fits)}
        chosen, logits = None, None
        for fit in reversed(distinct.values()):
            try:
                module = build_undrawn(partial(fit.maker.build, fit.values))
                torch_module.load_weights(module, self._files.weights)
                module, probe = predictor(module.float().eval())
            except Exception as error:
                self._failures.setdefault(fit.maker.candidate, error)
                continue
            if chosen is None or logits is None or chosen.fit is None:
                chosen, logits = Found(module, fit), probe
            elif probe.shape != logits.shape or not torch.allclose(probe, logits, rtol=1e-4, atol=1e-4):
                raise questions.which(self._files, chosen.fit, fit)
        if chosen and chosen.fit:
            questions.ask_what_is_open(self._files, chosen.fit)
            unsure = questions.unconfirmed(self._files, chosen.fit, self._tables, self._followed[chosen.fit])
            chosen.doubts = [
                *questions.doubts(self._files, unsure),
                *self._wrappers_passed_over(chosen.fit.maker.candidate),
            ]
            chosen.doubts += questions.changed_after_building(self._files, chosen.module)
            if _has_unsaved_draws(chosen.fit):
                chosen.doubts.append(
                    f"{chosen.fit.maker.candidate} draws random numbers that its checkpoint does not hold, so they "
                    "differ from those of training. Write a build(folder) that sets the seed of training."
                )
        return chosen

    def _wrappers_passed_over(self, chosen: Candidate) -> Iterator[str]:
        """Unless its forward pass only calls the model within it."""
        definitions = {(file, node.name): node for file, node in definitions_in(self._files.code)}
        lacking = {other: error.name for other, error in self._failures.items() if isinstance(error, ImportError)}
        for other, package in lacking.items():
            for node in definitions[other.file, other.name].body:
                if isinstance(node, ast.FunctionDef) and node.name == "forward" and other.prefix < chosen.prefix:
                    work = [inner for inner in ast.walk(node) if isinstance(inner, ast.Call | ast.BinOp)]
                    if len(work) > 1:
                        yield f"{other} may belong around it, but needs the package {package}. Install that."

    def _failure(self, classes: list[Candidate]) -> CodeNotUsed:
        files = self._files
        nearest = min(self._misses, key=lambda fit: fit.distance, default=None)
        failed = next((each for each in classes if each in self._failures), None)
        error: BaseException | None = self._failures[failed] if failed else None
        if nearest and (not error or not isinstance(error, ImportError | EngineError)):
            if nearest.distance < math.inf and not error:
                error = questions.misfit(files, nearest)
            elif not error and isinstance(made := nearest.builds.of(nearest.values), Exception):
                error, failed = made, nearest.maker.candidate
        try:
            with blamed(files.source.root, LoadError):
                raise error or CheckpointError(f"No class in {files.source.label} fits {files.weights.name}.")
        except LoadError as refusal:
            if refusal is not error:
                refusal = LoadError(f"{failed or classes[0]} cannot be run. {refusal} {questions.WRITE_BUILD}")
            return CodeNotUsed(refusal, f"It runs as a built-in family, and not on its own code. {refusal}")


def _standing(fit: Fit, rank: Rank, untrained: bool) -> tuple[int, ...]:
    refuted = any(not each.overridable for each in fit.contradicted)
    return refuted, untrained, rank, bool(fit.questions), bool(fit.contradicted)


def _unpickled(module: torch.nn.Module) -> torch.nn.Module:
    while isinstance(module, torch.nn.DataParallel) or hasattr(module, "_orig_mod"):
        module = next(module.children())
    with suppress(Exception):  # the first forward pass says what is wrong
        return predictor(module.float().eval())[0]
    return module


def _has_unsaved_draws(fit: Fit) -> bool:
    def unsaved() -> list[torch.Tensor]:
        module = build_undrawn(partial(fit.maker.build, fit.values))
        saved = {tensor.data_ptr() for tensor in module.state_dict().values() if isinstance(tensor, torch.Tensor)}
        held = [x for inner in module.modules() for x in (*vars(inner).values(), *inner._buffers.values())]
        return [x for x in held if isinstance(x, torch.Tensor) and x.data_ptr() not in saved]

    before = torch.get_rng_state()
    first = unsaved()
    drew = not torch.equal(before, torch.get_rng_state())
    return bool(drew and first) and not all(map(torch.equal, first, unsaved()))


def _refuse_broken(files: ModelFiles) -> None:
    for name, fault in files.code.broken.items():
        with suppress(OSError):
            if b"Module" in files.source.path(name).read_bytes():
                cause = f"{files.source.describe(name)} may be its code, but is not valid Python: {fault}. Correct it."
                raise CodeNotUsed(LoadError(cause), f"It runs as a built-in family. {cause}")


def _look_above(files: ModelFiles) -> None:
    """Someone who names `out/` means the project around it. Its code is read, but only a named folder's may run."""
    folder = files.source.root
    for _ in range(_MOST_FOLDERS_UP if isinstance(files.source, Folder) else 0):
        if not OUTPUT_FOLDER.fullmatch(folder.name):
            return
        if has_code(folder := folder.parent):
            if found := likely_classes(files, Code(Folder(folder))):
                advice = f"{found[0]}, in the folder {folder.name} above it, seems to be its code. Name that folder"
                error = UnsupportedError(f"{files.source.label} has only the checkpoint. {advice}, with --trust-code.")
                raise CodeNotUsed(error, f"It runs as a built-in family, but {advice}, with --trust-code.")
            return
