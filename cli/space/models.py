"""Packs the host's models: those on this disk as files, and those on the hub by name."""

import json
import posixpath
import re
import shutil
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import tomlkit
from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

from cli.options import UsageError
from cli.space.needs import Needs, add_what_a_load_reads, needs_of, tokenizer_files
from engines import Catalog, CatalogEntry, EngineError, LoadOptions, ModelInfo, Origin, SourceError, load_entry
from engines.catalog import FORMAT_VERSION, HUB_SOURCE
from engines.files.adapter_files import AdapterView
from engines.files.adapter_settings import BASE_KEY
from engines.files.pickles import without_training_state
from engines.files.sources import Folder, Source
from engines.files.text import read_text
from engines.files.views import View
from engines.loading.survey import Survey, survey
from engines.scripts.running import Scripts

FOLDER, CATALOG = "models", "catalog.toml"
_HUB_SECONDS = 15


class PackedModels:
    """Takes what `serve` takes, and `include`: patterns for further files of the local models' folders."""

    def __init__(self, sources: Sequence[str], catalog: Path | None, trust_code: bool, include: Sequence[str]) -> None:
        self.files: dict[str, Path | bytes] = {}  # by their names in the Space
        self.variables = {"TERRARIUM_TRUST_CODE": "true"} if trust_code else {}  # which make the Space offer them
        self.modules: set[str] = set()  # that their code imports
        self.preload: list[str] = []  # the default model's files, in the form of a Space's `preload_from_hub`
        self.notes: list[str] = []
        self._trust_code, self._include, self._unmatched = trust_code, include, set(include)
        self._packed: list[CatalogEntry] = []  # the local models, with their paths in the Space
        self._found: dict[str, Survey] = {}  # what they load as here, by their folders in the Space
        self._stripped = TemporaryDirectory(ignore_cleanup_errors=True)  # checkpoints without their optimizer's state
        self._on_hub: dict[str, CatalogEntry] = {}
        self._bases: dict[str, str] = {}  # the Space's folder for each local base of an adapter, by its folder here

        offered = Catalog.read(catalog, trust_code=trust_code)
        self.default = offered.with_first(sources, trust_code=trust_code).default
        self._read_at_start = {self.default.source}  # with its base, if it is an adapter
        if catalog:
            self.files[CATALOG] = self._pack_catalog(catalog.expanduser(), offered)
            self.variables["TERRARIUM_CATALOG"] = CATALOG
        if sources:
            names = [self._pack_source(source, offered) for source in dict.fromkeys(sources)]
            self.variables["TERRARIUM_MODEL"] = ",".join(names)
        if self._unmatched:
            raise UsageError(f"--include {min(self._unmatched)} matches no file in the folder of a local model.")
        if not self.default.remote and HUB_SOURCE.fullmatch(self.default.source):
            self._on_hub[self.default.source] = self.default
        for entry in self._on_hub.values():
            self._look_up(entry, preload=entry.source in self._read_at_start)

    def try_loading(self) -> None:
        """Load each local model from nothing but its packed files, as the Space will."""
        with TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            root = Path(temporary)
            for name, file in self.files.items():
                if isinstance(file, Path):
                    _link(file, root / name)
                else:
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).write_bytes(file)
            for entry in self._packed:
                beside = root / entry.tokenizer if entry.tokenizer else None
                tokenizer = str(beside) if beside and beside.exists() else entry.tokenizer
                copy = Catalog([replace(entry, source=str(root / entry.source), tokenizer=tokenizer)]).default
                try:
                    options = LoadOptions("cpu", backend="torch", compile=False)
                    with closing(load_entry(copy, options, lambda _: None, lambda _: None)) as engine:
                        _compare(self._found.get("/".join(entry.source.split("/")[:2])), engine.info)
                except EngineError as error:
                    raise UsageError(
                        f"{entry.name} does not load from the files that would be uploaded. {error} "
                        "If it needs another file of its folder, add that with --include."
                    ) from error

    def _pack_source(self, source: str, offered: Catalog) -> str:
        if source in offered:
            return source
        entry = offered.resolve(source, trust_code=self._trust_code)
        name = entry.run or entry.id
        return self._pack(replace(entry, id=name, checkpoint=None, aliases=(), run=None, step=None)).source

    def _pack_catalog(self, path: Path, offered: Catalog) -> bytes:
        """Written anew, with the Space's paths and without comments."""
        document = {"version": FORMAT_VERSION, **tomllib.loads(read_text(path))}
        for model_id, table in document.get("models", {}).items():
            if remote := (entry := offered[model_id]).remote:
                secret = f" Add {remote.key_variable} to the Space's secrets." if remote.key_variable else ""
                self.notes.append(f"{model_id} is remote, and its url will be in the Space's {CATALOG}.{secret}")
                continue
            packed = self._pack(replace(entry, id=model_id, checkpoint=None, aliases=(), run=None, step=None))
            table |= {"source": packed.source} | ({"tokenizer": packed.tokenizer} if packed.tokenizer else {})
        return tomlkit.dumps(document).encode()

    def _pack(self, entry: CatalogEntry) -> CatalogEntry:
        """The entry as the Space will know it."""
        packed = entry
        if entry.tokenizer and Path(entry.tokenizer).is_absolute():
            packed = replace(entry, tokenizer=self._pack_tokenizer(Path(entry.tokenizer), entry.id))
        if not (path := Path(entry.source)).is_absolute():
            self._on_hub[entry.source] = entry
            return packed
        members = list(Catalog([entry]))  # a training run has several
        needs = list(map(needs_of, members))
        root, folder = needs[0].source.path("."), self._new_folder(entry.id)
        default = Catalog([entry]).default
        if (main := needs[members.index(default)]).searched:
            loaded = self._found[folder] = survey(default)
            add_what_a_load_reads(main, loaded)
            self.notes += [f"{entry.name}: {doubt}" for doubt in loaded.doubts]
        if default.run and default.step is None:
            self.notes.append(
                f"{entry.name} has several checkpoints, and the Space may start with another than {default.id}."
            )
        for need in needs:
            self._add_needed(folder, need)
        for view in (need.source for need in needs if isinstance(need.source, AdapterView)):
            self._pack_base(view, folder, is_default=entry.source == self.default.source)
        for pattern in self._include:
            found = [file for file in root.glob(pattern) if file.is_file()]
            if found := [file for file in found if "/." not in f"/{file.relative_to(root).as_posix()}"]:
                self._add(folder, root, found)
                self._unmatched.discard(pattern)
        packed = replace(packed, source=str(PurePosixPath(folder, path.relative_to(root).as_posix())))
        self._packed.append(packed)
        return packed

    def _pack_base(self, view: AdapterView, folder: str, is_default: bool) -> None:
        """A base on this disk is packed once, and each adapter's settings are written anew to name it."""
        base = view.base.entry
        if not Path(base.source).is_absolute():
            self._on_hub.setdefault(base.source, base)
            self._read_at_start |= {base.source} if is_default else set()
            return
        if base.source not in self._bases:
            self._bases[base.source] = self._new_folder(f"{base.id}-base")
            self._add_needed(self._bases[base.source], needs_of(base))
        name = PurePosixPath(folder, view.own.path(view.settings.file).relative_to(view.path(".")).as_posix())
        settings = view.settings.config.values | {BASE_KEY: posixpath.relpath(self._bases[base.source], name.parent)}
        self.files[str(name)] = json.dumps(settings, indent=2).encode()

    def _pack_tokenizer(self, path: Path, model_id: str) -> str:
        source = Folder(root := path if path.is_dir() else path.parent)
        if not (names := tokenizer_files(source)):
            raise UsageError(f"The tokenizer of {model_id}, {path}, is not there.")
        self._add(folder := self._new_folder(f"{model_id}-tokenizer"), root, map(source.path, names))
        return folder

    def _add_needed(self, folder: str, needs: Needs) -> None:
        source, names = _stored(needs)
        self._add(folder, source.path("."), map(source.path, names))
        self.files |= {f"{folder}/{name}": file for name, file in needs.elsewhere.items()}
        self.modules |= needs.modules
        if files := needs.pickle:
            path, copy = source.path(files.checkpoint), Path(self._stripped.name, str(len(self.files)), "weights.pt")
            copy.parent.mkdir(exist_ok=True)
            find_class = Scripts(files.code).find_class if files.entry.trusted else None
            strip = partial(without_training_state, copy=copy, trusted=files.entry.trusted, find_class=find_class)
            if source.read(files.checkpoint, strip):
                self.files[f"{folder}/{path.relative_to(source.root).as_posix()}"] = copy

    def _add(self, folder: str, root: Path, files: Iterable[Path]) -> None:
        for file in sorted(files):
            if not file.is_relative_to(root) or ".." in file.relative_to(root).parts:
                raise UsageError(f"{file} lies outside its model's folder, {root}. Move it in there.")
            self.files.setdefault(f"{folder}/{file.relative_to(root).as_posix()}", file)

    def _new_folder(self, name: str) -> str:
        """A folder's name is its model's id. A comma would split it in a variable."""
        wanted = f"{FOLDER}/{re.sub(r'[,/]', '-', name).strip('. ')}"
        names = (wanted if copy == 1 else f"{wanted}-{copy}" for copy in count(1))
        return next(name for name in names if not any(file.startswith(f"{name}/") for file in self.files))

    def _look_up(self, entry: CatalogEntry, preload: bool) -> None:
        repo = entry.source.partition(":")[0]
        try:
            listing = HfApi().model_info(repo, timeout=_HUB_SECONDS)
        except (RepositoryNotFoundError, HFValidationError) as error:
            if any(known.source == entry.source for known in Catalog.read()):
                self.notes.append(f"The hub did not find {repo}, so it is not preloaded.")
                return
            raise UsageError(f"{repo} is neither a folder here nor a repository that you can read.") from error
        except Exception as error:  # no network, or no such service at HF_ENDPOINT
            self.notes.append(f"{repo} could not be looked up ({type(error).__name__}), so it is not preloaded.")
            return
        if closed := listing.private or listing.gated:
            self.notes.append(f"{repo} is private or gated. Add a token that can read it to the secrets, as HF_TOKEN.")
        needs = needs_of(entry)
        self.modules |= needs.modules
        _, names = _stored(needs)
        if preload and not closed and not re.search(r"[,\s]", "".join(names)) and names:
            self.preload.append(f"{repo} {','.join(sorted(names))}")
        if isinstance(needs.source, AdapterView):
            self._look_up(needs.source.base.entry, preload)


def _compare(here: Survey | None, there: ModelInfo) -> None:
    """A file that is left out may be the one that told the search a size or a start token."""

    def facts(origins: Iterable[Origin]) -> set[str]:
        kept = (origin for origin in origins if origin.part != "Checkpoint")
        return {f"{origin.part}: {value}" for origin in kept for value in origin.value.split(", ")}

    if here and (lost := sorted(facts(here.origins) - facts(there.origins))):
        raise SourceError(f"It would load otherwise, without “{lost[0]}”. `init` writes that into terrarium.toml.")


def _stored(needs: Needs) -> tuple[Source, set[str]]:
    """An adapter or a GGUF file is read under names that its folder does not have."""
    source = needs.source
    return (source.own, source.stored(needs.names)) if isinstance(source, View) else (source, needs.names)


def _link(file: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.symlink_to(file)
    except OSError:  # Windows allows links only in developer mode
        shutil.copy(file, link)
