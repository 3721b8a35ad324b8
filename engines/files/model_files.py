"""The files of one model, as its family sees them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from engines.catalog import HUB_SOURCE, CatalogEntry
from engines.errors import CheckpointError, SourceError
from engines.files.checkpoint_names import INDEX, SHARD, SUFFIXES, checkpoints_among, is_checkpoint, step_of
from engines.files.checkpoints import read_checkpoint
from engines.files.config import Config, parse_config
from engines.files.manifest import read_manifest
from engines.files.sources import Folder, Source
from engines.files.tokenizers import ANY_TOKENIZER, find_tokenizer, read_tokenizer
from engines.files.weights import Weights, listed
from engines.protocol import Progress
from engines.text.tokenizer import Tokenizer

# Fetched before the weights, so that a cache that has the weights never lacks an optional file.
_SETTINGS = (
    *("config.json", "config.yaml", "generation_config.json", "tokenizer_config.json", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.json", "additional_chat_templates/default.jinja"),
)


class ModelFiles:
    def __init__(self, entry: CatalogEntry, usual_names: Sequence[str], report: Callable[[Progress], None]) -> None:
        """`usual_names` says which checkpoint to prefer when the source names none."""
        self.entry, self._usual_names, self._report = entry, usual_names, report
        self.source, named = self._open(entry.source)
        inner, _, name = (named := entry.checkpoint or named or "").rpartition("/")
        if inner and isinstance(self.source, Folder) and f"{inner}/config.json" in self.source.names:
            self.source.prefer(inner)  # a model as Trainer saves it, whose tokenizer and settings may lie above
            named = name
        self.manifest = read_manifest(self.source)
        self._chosen = named or self.manifest.checkpoint
        self.notes: list[str] = []  # for the model's card

    def config(self, name: str, *, required: bool = False) -> Config:
        present = required or name in self.source.names
        return Config(self.source.describe(name), self.source.read(name, parse_config) if present else {})

    @property
    def has_checkpoint(self) -> bool:
        return bool(self._chosen or checkpoints_among(self.source.names))

    @cached_property
    def checkpoint(self) -> str:
        """The name of the file that holds the weights, or that lists their shards."""
        names = self.source.names
        if self._chosen is not None:
            if not self.source.has(self._chosen):
                raise self.source.absence(self._chosen)
            if not is_checkpoint(self._chosen):
                raise CheckpointError(f"{self._chosen} is not a checkpoint. Name a {', '.join(SUFFIXES)} file.")
            index = SHARD.sub("", self._chosen) + INDEX
            return index if index in names else self._chosen
        if usual := next((name for name in self._usual_names if name in names), None):
            return usual
        if not (found := checkpoints_among(names)):
            raise self.source.absence(f"checkpoint ({', '.join(SUFFIXES)})")
        if steps := [name for name in found if step_of(name) is not None]:
            return steps[-1]
        if len(found) > 1:
            raise SourceError(f"{self.source.label} has several checkpoints: {listed(found)}. Name one of them.")
        return found[0]

    def fetch_checkpoint(self) -> list[str]:
        """Bring the settings and the weights to this disk, and return the names of the weights' files."""
        shards = [self.checkpoint]
        if self.checkpoint.endswith(INDEX):
            shard_of = self.config(self.checkpoint).section("weight_map").values
            shards = sorted({str(PurePosixPath(self.checkpoint).parent / str(name)) for name in shard_of.values()})
        for name in (*_SETTINGS, *shards):
            if name in self.source.names:
                self.source.path(name)
        return shards

    @cached_property
    def weights(self) -> Weights:
        read = partial(read_checkpoint, trusted=self.entry.trusted)
        parts = [self.source.read(shard, read) for shard in self.fetch_checkpoint()]
        tensors = {key: tensor for part in parts for key, tensor in part.tensors.items()}
        return Weights(self.source.describe(self.checkpoint), tensors, parts[0].extras if parts else {})

    def tokenizer(
        self, *names: str, default: str | None = None, extra_special: Sequence[str] = (), add_start: bool = False
    ) -> Tokenizer:
        """The manifest's, else the first of these files beside the weights, in the catalog's place or in `default`."""
        source, where, stated = self.source, "{}", self.manifest.tokenizer
        wanted = f"tokenizer ({' or '.join(names) or 'such as tokenizer.json'})"
        if stated and source.has(stated):
            return read_tokenizer(source, stated, source.describe(stated), extra_special, add_start)
        if stated and (not HUB_SOURCE.fullmatch(stated) or stated.endswith((".json", ".model", ".pkl"))):
            raise source.absence(stated)
        patterns = ANY_TOKENIZER if stated or not names else names
        elsewhere = stated or self.entry.tokenizer or default
        if elsewhere and (stated or not find_tokenizer(source, patterns)):
            lacking = f"{source.label} has no {names[0] if names else 'tokenizer'}"
            try:
                source, _ = self._open(elsewhere)
            except SourceError as error:
                raise SourceError(f"{lacking}, so {elsewhere}'s is needed. {error}") from error
            where = f"{{}} (used because {lacking})"
            if not (stated or self.entry.tokenizer):
                self.notes.append(f"It came without a tokenizer, so the one from {source.label} is used.")
        if (name := find_tokenizer(source, patterns)) is None:
            raise source.absence(wanted)
        return read_tokenizer(source, name, where.format(source.describe(name)), extra_special, add_start)

    def _open(self, source: str) -> tuple[Source, str | None]:
        path = Path(source)
        if path.is_dir():
            return Folder(path), None
        if path.is_file():
            # A checkpoint in a run's `checkpoints/` folder belongs with the code and the tokenizer above it.
            nested = path.parent.name.lower() in ("checkpoints", "ckpts")
            root = path.parent.parent if nested and not any(path.parent.glob("*.json")) else path.parent
            return Folder(root), path.relative_to(root).as_posix()
        if match := HUB_SOURCE.fullmatch(source):
            from engines.files.hub import Repository

            return Repository(match["repo"], self._report), match["file"]
        raise SourceError(f"There is no folder or file {path.name!r} where {self.entry.name} should be. Restore it.")
