"""The files of one model, as its family sees them."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from engines.catalog import HUB_SOURCE, CatalogEntry
from engines.errors import CheckpointError, SourceError
from engines.files.checkpoints import READERS, Tensors, read_checkpoint
from engines.files.config import Config, parse_config
from engines.files.sources import Folder, Source
from engines.files.weights import Weights, listed
from engines.protocol import Progress
from engines.text.hub_tokenizer import HubTokenizer
from engines.text.sentencepiece_tokenizer import SentencePieceTokenizer
from engines.text.tokenizer import Tokenizer

_INDEX = ".index.json"
# Fetched before the weights, so that a cache that has the weights never lacks an optional file.
_SETTINGS = ("config.json", "config.yaml", "generation_config.json", "tokenizer_config.json", "chat_template.jinja")
_TRAINER_FILES = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state.*)\.\w+")


class ModelFiles:
    def __init__(self, entry: CatalogEntry, usual_names: Sequence[str], report: Callable[[Progress], None]) -> None:
        """`usual_names` says which checkpoint to prefer when the source names none."""
        self._entry, self._usual_names, self._report = entry, usual_names, report
        self.source, self._chosen = self._open(entry.source)
        self.notes: list[str] = []

    def config(self, name: str, *, required: bool = False) -> Config:
        present = required or name in self.source.names
        return Config(self.source.describe(name), self.source.read(name, parse_config) if present else {})

    @cached_property
    def checkpoint(self) -> str:
        """The name of the file that holds the weights, or that lists their shards."""
        names = self.source.names
        if self._chosen is not None:
            if self._chosen not in names:
                raise self.source.absence(self._chosen)
            if not _is_checkpoint(self._chosen):
                raise CheckpointError(f"{self._chosen} is not a checkpoint. Name a {', '.join(READERS)} file.")
            shards = re.sub(r"-\d+-of-\d+", "", self._chosen) + _INDEX
            return shards if shards in names else self._chosen
        if usual := next((name for name in self._usual_names if name in names), None):
            return usual
        found = sorted(name for name in names if _is_checkpoint(name) and not _TRAINER_FILES.fullmatch(_base(name)))
        if not found:
            raise self.source.absence(f"checkpoint ({', '.join(READERS)})")
        if steps := [name for name in found if name.endswith(".pth") and _numbers(name)]:
            return max(steps, key=lambda name: max(_numbers(name)))
        if len(found) > 1:
            raise SourceError(f"{self.source.label} has several checkpoints: {listed(found)}. Name one of them.")
        return found[0]

    @cached_property
    def weights(self) -> Weights:
        for name in _SETTINGS:
            if name in self.source.names:
                self.source.path(name)
        shards = [self.checkpoint]
        if self.checkpoint.endswith(_INDEX):
            shard_of = self.config(self.checkpoint).section("weight_map").values
            shards = sorted({str(PurePosixPath(self.checkpoint).parent / str(name)) for name in shard_of.values()})
        tensors: Tensors = {}
        for shard in shards:
            tensors |= self.source.read(shard, read_checkpoint)
        return Weights(self.source.describe(self.checkpoint), tensors)

    def tokenizer(
        self, *names: str, default: str | None = None, extra_special: Sequence[str] = (), add_start: bool = False
    ) -> Tokenizer:
        """The first of these files beside the weights, else in the catalog's place for it, else in `default`."""
        source, where = self.source, "{}"
        if not any(name in source.names for name in names) and (elsewhere := self._entry.tokenizer or default):
            try:
                source, _ = self._open(elsewhere)
            except SourceError as error:
                raise SourceError(f"{source.label} has no {names[0]}, so {elsewhere}'s is needed. {error}") from error
            where = f"{{}} (used because {self.source.label} has no {names[0]})"
            if not self._entry.tokenizer:
                self.notes.append(f"It came without a tokenizer, so the one from {source.label} is used.")
        name = next((name for name in names if name in source.names), None)
        if name is None:
            raise source.absence(f"tokenizer ({' or '.join(names)})")
        label = where.format(source.describe(name))
        if name.endswith(".model"):
            return source.read(name, lambda path: SentencePieceTokenizer(label, path, add_start=add_start))
        if name == "vocab.json":
            vocab = source.read(name, parse_config)
            return source.read("merges.txt", lambda path: HubTokenizer.from_merges(label, vocab, path, extra_special))
        return source.read(name, lambda path: HubTokenizer.from_json(label, path, extra_special))

    def _open(self, source: str) -> tuple[Source, str | None]:
        path = Path(source)
        if path.is_dir():
            return Folder(path), None
        if path.is_file():
            return Folder(path.parent), path.name
        if match := HUB_SOURCE.fullmatch(source):
            from engines.files.hub import Repository

            return Repository(match["repo"], self._report), match["file"]
        raise SourceError(f"There is no folder or file {path.name!r} where {self._entry.name} should be. Restore it.")


def _base(name: str) -> str:
    return PurePosixPath(name).name


def _is_checkpoint(name: str) -> bool:
    return PurePosixPath(name.removesuffix(_INDEX)).suffix.lower() in READERS


def _numbers(name: str) -> list[int]:
    """The numbers in a file's name, with 17k read as 17000."""
    return [int(digits) * (1000 if k else 1) for digits, k in re.findall(r"(\d+)(k\b|k_)?", _base(name), re.I)]
