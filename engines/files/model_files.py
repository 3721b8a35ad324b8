"""The files of one model, as its family sees them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from engines.cached import cached
from engines.catalog import HUB_SOURCE
from engines.entry import CatalogEntry
from engines.errors import CheckpointError, LoadError, SourceError
from engines.files.checkpoint_names import INDEX, OUTPUT_FOLDER, SHARD, SUFFIXES, is_checkpoint, step_of
from engines.files.checkpoints import read_checkpoint
from engines.files.config import Config, parse_config
from engines.files.manifest import read_manifest
from engines.files.sources import Folder, Source, T, has_code, require_memory
from engines.files.stamps import Stamp, await_later_shards, require_unchanged, stamp
from engines.files.tokenizers import ANY_TOKENIZER, find_tokenizer, read_tokenizer
from engines.files.weights import Weights, listed
from engines.protocol import Progress
from engines.scripts.blame import blamed
from engines.scripts.reading import Code, offers_tokenizer
from engines.scripts.running import Scripts
from engines.text.own_tokenizer import OwnTokenizer
from engines.text.tokenizer import Tokenizer

# Fetched before the weights, so that a cache that has the weights never lacks an optional file.
_MOST_FOLDERS_UP = 4
SETTINGS = (
    *("config.json", "config.yaml", "generation_config.json", "tokenizer_config.json", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.json", "additional_chat_templates/default.jinja"),
)


def _read_unchanged(source: Source, stamps: list[Stamp], name: str, reader: Callable[[Path], T]) -> T:
    try:
        return source.read(name, reader)
    finally:
        require_unchanged(stamps)


class ModelFiles:
    def __init__(self, entry: CatalogEntry, usual_names: Sequence[str], report: Callable[[Progress], None]) -> None:
        """`usual_names` says which checkpoint to prefer when the source names none."""
        self.entry, self._usual_names, self._report = entry, usual_names, report
        self.source, named = self._open(entry.source)
        self.manifest = read_manifest(self.source)
        self._chosen = entry.checkpoint or named or self.manifest.checkpoint
        if not self._chosen and len(found := self.source.checkpoints()) == 1 and not self.manifest.loads_itself:
            self._chosen = None if found[0] in usual_names else found[0]
        self._inner = ""
        inner, _, name = (self._chosen or "").rpartition("/")
        if inner and ".." not in inner and isinstance(self.source, Folder) and self.source.has(f"{inner}/{name}"):
            self.source.prefer(inner)  # what lies beside a checkpoint is its own, and the rest may lie above
            self._inner, self._chosen = f"{inner}/", name
            self.manifest = read_manifest(self.source)
        self.notes: list[str] = []  # for the model's card
        self.doubts: list[str] = []  # how it may differ from the model that was trained
        self.stamps: list[Stamp] = []
        self.reads_late = False  # our own families need only shapes until a backend takes their weights
        self.tokenizer_files: set[str] = set()  # those of the source that the tokenizer was made from
        self.borrowed: dict[str, Path] = {}  # or those of another folder

    @cached
    def code(self) -> Code:
        return Code(self.source)

    @cached
    def scripts(self) -> Scripts:
        """Looking a name up in one runs code, so it is only for a trusted source."""
        assert self.entry.trusted
        return Scripts(self.code)

    def config(self, name: str, *, required: bool = False) -> Config:
        present = required or name in self.source.names
        return Config(self.source.describe(name), self.source.read(name, parse_config) if present else {})

    @property
    def has_checkpoint(self) -> bool:
        return bool(self._chosen or self.source.checkpoints())

    @property
    def loads_checkpoint(self) -> bool:
        """False if the weights are left to `build`."""
        return self.has_checkpoint and not self.manifest.loads_itself

    @cached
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
        if not (found := self.source.checkpoints()):
            raise self.source.absence(f"checkpoint ({', '.join(SUFFIXES)})")
        if steps := [name for name in found if step_of(name) is not None]:
            return steps[-1]
        if len(found) > 1:
            raise SourceError(f"{self.source.label} has several checkpoints: {listed(found)}. Name one of them.")
        return found[0]

    @property
    def origin(self) -> str:
        """The checkpoint's path from the top of the source."""
        return self._inner + self.checkpoint

    def fetch_checkpoint(self) -> list[str]:
        """Bring the settings and the weights to this disk, and return the names of the weights' files."""
        shards = [self.checkpoint]
        if self.checkpoint.endswith(INDEX):
            shard_of = self.config(self.checkpoint).section("weight_map").values
            shards = sorted({str(PurePosixPath(self.checkpoint).parent / str(name)) for name in shard_of.values()})
        for name in (*SETTINGS, *shards):
            if name in self.source.names:
                self.source.path(name)
        if isinstance(self.source, Folder) and not self.stamps:  # before they are read, so that no change is missed
            self.stamps += filter(None, (stamp(self.source.path(name)) for name in shards))
            await_later_shards(self.stamps)
        return shards

    @cached
    def weights(self) -> Weights:
        find_class = self.scripts.find_class if self.entry.trusted else None
        read = partial(read_checkpoint, trusted=self.entry.trusted, find_class=find_class)
        shards = self.fetch_checkpoint()
        whole = [self.source.path(name) for name in shards if name.endswith(".safetensors") and not self.reads_late]
        require_memory(self.source.describe(self.checkpoint), sum(each.size for each in map(stamp, whole) if each))
        later = partial(_read_unchanged, self.source, self.stamps)
        parts = [
            self.source.read(name, partial(read, later=partial(later, name) if self.reads_late else None))
            for name in shards
        ]
        require_unchanged(self.stamps)
        tensors = {key: tensor for part in parts for key, tensor in part.tensors.items()}
        weights = Weights(self.source.describe(self.checkpoint), tensors, parts[0].extras if parts else {})
        if parts:
            weights.module, weights.choice = parts[0].module, parts[0].choice
        return weights

    def tokenizer(
        self, *names: str, default: str | None = None, extra_special: Sequence[str] = (), add_start: bool = False
    ) -> Tokenizer:
        """The manifest's or model.py's, else the first of these files: here, in the catalog's place or in `default`."""
        source, where, stated = self.source, "{}", self.manifest.tokenizer
        wanted = f"tokenizer ({' or '.join(names) or 'such as tokenizer.json'})"
        if not stated and (own := self.own_tokenizer()):
            return own
        inside = stated and find_tokenizer(source, [f"{stated.rstrip('/')}/{name}" for name in ANY_TOKENIZER])
        if stated and (inside or source.has(stated)):
            return self.adopt(self.read_tokenizer(inside or stated, extra_special, add_start))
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
        if source is self.source:
            return self.adopt(self.read_tokenizer(name, extra_special, add_start))
        tokenizer = read_tokenizer(source, name, where.format(source.describe(name)), extra_special, add_start)
        tokenizer.inferred = not (stated or self.entry.tokenizer)
        return tokenizer

    def tokenizer_from(self, place: str) -> Tokenizer:
        """That of a hub repository or another folder, for a source whose own files hold none that fits."""
        try:
            source, _ = self._open(place)
        except SourceError as error:
            raise SourceError(f"{self.source.label} has no tokenizer, so {place}'s is needed. {error}") from error
        if (name := find_tokenizer(source, ANY_TOKENIZER)) is None:
            raise source.absence("tokenizer")
        self.notes.append(f"It came without a tokenizer, so the one from {source.label} is used.")
        self.borrowed = {name: source.path(name)} if isinstance(source, Folder) else {}
        return read_tokenizer(source, name, source.describe(name), (), False)

    def read_tokenizer(self, name: str, extra_special: Sequence[str] = (), add_start: bool = False) -> Tokenizer:
        tokenizer = read_tokenizer(self.source, name, self.source.describe(name), extra_special, add_start)
        tokenizer.file = name
        return tokenizer

    def adopt(self, tokenizer: Tokenizer) -> Tokenizer:
        """Take one of the source's tokenizers for this model, with the settings and the template beside it."""
        if (inner := tokenizer.file.rpartition("/")[0]) and isinstance(self.source, Folder):
            self.source.fall_back_on(inner, (name for name in SETTINGS if "config" not in name or "token" in name))
        self.tokenizer_files.add(tokenizer.file)
        return tokenizer

    def own_tokenizer(self, rows: int | None = None) -> Tokenizer | None:
        """What `tokenizer(folder)` in model.py returns, if there is such a function."""
        if self.entry.family or not offers_tokenizer(self.code):
            return None
        name = f"tokenizer() of {self.source.describe('model.py')}"
        if not self.entry.trusted:
            self.doubts.append(f"{name} was passed over, since it is code. Add --trust-code to use it.")
            return None
        with blamed(self.source.root, LoadError):
            return OwnTokenizer(name, partial(_make_own_tokenizer, self.entry, self._usual_names), rows)

    def _open(self, source: str) -> tuple[Source, str | None]:
        path = Path(source)
        if path.is_dir():
            return Folder(path), None
        if path.is_file():
            root = _project_of(path)
            return Folder(root), path.relative_to(root).as_posix()
        if match := HUB_SOURCE.fullmatch(source):
            from engines.files.hub import Repository

            return Repository(match["repo"], self._report), match["file"]
        raise SourceError(f"There is no folder or file {path.name!r} where {self.entry.name} should be. Restore it.")


def _project_of(checkpoint: Path) -> Path:
    """A checkpoint in a folder such as `out/` belongs with the code and the tokenizer above it."""
    for folder in checkpoint.parents[:_MOST_FOLDERS_UP]:
        if has_code(folder):
            return folder
        if not OUTPUT_FOLDER.fullmatch(folder.name):
            break
    folder = checkpoint.parent
    return (
        folder.parent if folder.name.lower() in ("checkpoints", "ckpts") and not any(folder.glob("*.json")) else folder
    )


def _make_own_tokenizer(entry: CatalogEntry, usual_names: Sequence[str]) -> object:
    files = ModelFiles(entry, usual_names, lambda progress: None)
    files.source.fetch_small_files()
    return files.scripts.module("model.py").tokenizer(files.source.root)
