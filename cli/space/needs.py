"""Which of a model's files a load reads, and which packages it imports. A run's folder holds much else."""

import ast
import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from engines import CatalogEntry
from engines.families import THROUGH_TRANSFORMERS, USUAL_NAMES, detect
from engines.files import manifest
from engines.files.checkpoint_names import INDEX, SHARD, checkpoints_among, is_checkpoint
from engines.files.gguf_files import GgufFiles
from engines.files.model_files import SETTINGS, ModelFiles
from engines.files.opening import open_files
from engines.files.sources import Folder, Source
from engines.files.text import read_text
from engines.files.tiktoken_files import has_ranks
from engines.files.tokenizers import ANY_TOKENIZER
from engines.finding.records import Records
from engines.finding.search import likely_classes
from engines.foreign import user_code
from engines.loading.survey import Survey
from engines.scripts.reading import offers_tokenizer

_SETTINGS = (*SETTINGS, "LICENSE", "LICENSE.md", "LICENSE.txt")
PICKLES = (".pt", ".pth", ".ckpt", ".tar", ".bin")
_EVIDENCE = (".py", ".json", ".yaml", ".yml", ".toml")
_NAMED_BY_CODE = re.compile(r"\w[\w./-]*\.(json|ya?ml|toml|jinja)")
_LARGEST_NAMED = 100_000  # bytes; a larger file that code names is more likely its data than its settings


@dataclass
class Needs:
    source: Source
    names: set[str] = field(default_factory=set)  # in `source`
    modules: set[str] = field(default_factory=set)  # imported from other packages
    elsewhere: dict[str, Path] = field(default_factory=dict)  # files outside `source`, by the name to give them in it
    pickle: ModelFiles | None = None  # if its checkpoint is one, and so may hold an optimizer's state
    searched: bool = False  # only a load can tell which other files it needs


def needs_of(entry: CatalogEntry) -> Needs:
    """Of a hub repository, this downloads only settings and code."""
    files = open_files(entry, USUAL_NAMES, lambda progress: None)
    source = files.source
    needs = Needs(source, {name for name in _SETTINGS if name in source.names} | tokenizer_files(source))
    if stated := manifest.manifest_name(source):
        needs.names |= {stated, *_named_by_manifest(source, stated)}
    if isinstance(files, GgufFiles):  # its settings lie within it, and to read them would download it
        return needs

    config = files.config("config.json")
    if has_code := user_code.entry_point(files):
        _follow_code(user_code.NAME, needs, weights=files.manifest.loads_itself or not files.has_checkpoint)
    elif config.get("model_type") and detect(files, entry.family) == THROUGH_TRANSFORMERS:
        needs.modules.add("transformers")
        for module in re.findall(r"'(\w+)\.\w+'", str(config.get("auto_map"))) if entry.trusted else ():
            _follow_code(f"{module}.py", needs, weights=False)

    if files.manifest.loads_itself:
        if not any(map(is_checkpoint, needs.names)):
            needs.names |= {name for found in checkpoints_among(source.names) for name in _with_shards(found, source)}
    elif files.has_checkpoint or not has_code:
        needs.names |= _with_shards(files.checkpoint, source)
        if isinstance(source, Folder) and files.checkpoint.lower().endswith(PICKLES):
            needs.pickle = files
    if isinstance(source, Folder) and files.loads_checkpoint and not config.get("model_type"):
        needs.names |= Records(files).files.keys() if not has_code and files.code.names else set()
        needs.searched = True
    elif files.entry.trusted and (offers_tokenizer(files.code) or likely_classes(files)):
        needs.searched = True
    return needs


def add_what_a_load_reads(needs: Needs, found: Survey) -> None:
    """The files that a search of the folder settled on, and those that told it to."""
    files, source = found.files, found.files.source
    told = " ".join(origin.source for origin in found.origins)
    told += "".join(f" {each.source}" for each in (found.fit.settings.values() if found.fit else ()))
    named = {
        name
        for name in source.names
        if name.endswith(_EVIDENCE) and re.search(rf"(?<!\S){re.escape(name)}(?![\w.])", told)
    }
    needs.names |= (
        named | _with_merges(files.tokenizer_files, source) | {name for name in _SETTINGS if name in source.names}
    )
    if any(
        name.endswith(".tiktoken") or (name.endswith(".model") and has_ranks(source.path(name)))
        for name in files.tokenizer_files
    ):
        needs.names |= {file for file, word in files.code.words() if r"\p{L}" in word or word.startswith("<|")}
    if files.entry.trusted:
        scripts = files.scripts
        used = scripts.used_files | (scripts.opened.keys() & files.code.training_files)
        needs.names |= used.intersection(source.names).difference(source.checkpoints())
        needs.modules |= scripts.packages
    needs.source, needs.elsewhere = source, files.borrowed


def tokenizer_files(source: Source) -> set[str]:
    found = {
        name for name in source.names if name.count("/") < 2 and any(fnmatch(name, each) for each in ANY_TOKENIZER)
    }
    return _with_merges(found, source)


def _with_merges(found: set[str], source: Source) -> set[str]:
    merges = {name.removesuffix("vocab.json") + "merges.txt" for name in found if name.endswith("vocab.json")}
    return found | merges & set(source.names)


def _with_shards(checkpoint: str, source: Source) -> set[str]:
    return {checkpoint} | {name for name in source.names if SHARD.sub("", name) + INDEX == checkpoint}


def _named_by_manifest(source: Source, file: str) -> Iterator[str]:
    stated = tomllib.loads(read_text(source.path(file)))
    for value in (value for key, value in stated.items() if key.lower() in ("tokenizer", "template")):
        name = str(value).replace("\\", "/").removeprefix("./")
        if name and "{" not in name and source.has(name):
            yield name
            if name.endswith("vocab.json") and source.has(merges := name.removesuffix("vocab.json") + "merges.txt"):
                yield merges


def _follow_code(name: str, needs: Needs, *, weights: bool) -> None:
    """Add a module, what it imports and the settings that it names; with `weights`, also the checkpoints."""
    source = needs.source
    if name in needs.names or not source.has(name):
        return
    needs.names.add(name)
    try:
        tree = ast.parse(source.path(name).read_bytes())
    except (OSError, SyntaxError, ValueError):  # the load will say what is wrong, if it needs this module
        return
    for node in ast.walk(tree):
        for module in _imported(node, PurePosixPath(name)):
            stems = [str(stem) for stem in (module, *module.parents[:-1])]
            own = [file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py") if source.has(file)]
            for file in own:
                _follow_code(file, needs, weights=weights)
            if not own and module.parts[0] not in sys.stdlib_module_names:
                needs.modules.add(module.parts[0])
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str) and text in source.names:
            is_setting = _NAMED_BY_CODE.fullmatch(text) and source.path(text).stat().st_size <= _LARGEST_NAMED
            if is_setting or (weights and checkpoints_among([text])):
                needs.names.add(text)


def _imported(node: ast.AST, file: PurePosixPath) -> list[PurePosixPath]:
    """The modules that a statement may mean, as paths without a suffix."""
    if isinstance(node, ast.Import):
        return [PurePosixPath(*alias.name.split(".")) for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
        package = file.parents[node.level - 1] if node.level else PurePosixPath()
        return [package.joinpath(*(node.module or "").split("."), alias.name) for alias in node.names]
    return []
