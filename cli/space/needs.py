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
from engines.files.config import Config
from engines.files.gguf_files import GgufFiles
from engines.files.model_files import ModelFiles
from engines.files.opening import open_files
from engines.files.sources import Folder, Source
from engines.files.text import read_text
from engines.files.tokenizers import ANY_TOKENIZER
from engines.foreign import user_code

_SETTINGS = (
    *("config.json", "config.yaml", "generation_config.json", "tokenizer_config.json", "added_tokens.json"),
    *("chat_template.jinja", manifest.NAME, "LICENSE", "LICENSE.md", "LICENSE.txt"),
    *("special_tokens_map.json", "chat_template.json", "additional_chat_templates/default.jinja"),
)
_NAMED_BY_CODE = re.compile(r"\w[\w./-]*\.(json|ya?ml|toml|jinja)")
_LARGEST_NAMED = 100_000  # bytes; a larger file that code names is more likely its data than its settings


@dataclass
class Needs:
    source: Source
    names: set[str] = field(default_factory=set)  # in `source`
    modules: set[str] = field(default_factory=set)  # imported from other packages
    elsewhere: dict[str, Path] = field(default_factory=dict)  # files outside `source`, by the name to give them in it


def needs_of(entry: CatalogEntry) -> Needs:
    """Of a hub repository, this downloads only settings and code."""
    files = open_files(entry, USUAL_NAMES, lambda progress: None)
    source = files.source
    needs = Needs(source, {name for name in _SETTINGS if name in source.names} | tokenizer_files(source))
    if manifest.NAME in needs.names and source.path(manifest.NAME).stat().st_size:
        needs.names |= set(_named_by_manifest(source))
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
        if isinstance(source, Folder) and not tokenizer_files(source):
            needs.elsewhere = _nanogpt_table(files)
    return needs


def tokenizer_files(source: Source) -> set[str]:
    found = {name for name in source.names if any(fnmatch(name, pattern) for pattern in ANY_TOKENIZER)}
    merges = {name.removesuffix("vocab.json") + "merges.txt" for name in found if name.endswith("vocab.json")}
    return found | merges & set(source.names)


def _with_shards(checkpoint: str, source: Source) -> set[str]:
    return {checkpoint} | {name for name in source.names if SHARD.sub("", name) + INDEX == checkpoint}


def _named_by_manifest(source: Source) -> Iterator[str]:
    stated = source.read(manifest.NAME, lambda path: tomllib.loads(read_text(path)))
    for value in (value for key, value in stated.items() if key.lower() in ("tokenizer", "template")):
        name = str(value).replace("\\", "/").removeprefix("./")
        if name and "{" not in name and source.has(name):
            yield name
            if name.endswith("vocab.json") and source.has(merges := name.removesuffix("vocab.json") + "merges.txt"):
                yield merges


def _nanogpt_table(files: ModelFiles) -> dict[str, Path]:
    """nanoGPT keeps its character table with the data set, beside the output folder."""
    data = files.source.path(files.checkpoint).parent.parent / "data"
    if not any(data.glob("*/meta.pkl")):
        return {}
    dataset = Config(files.weights.name, files.weights.extras).section("config").get("dataset")
    table = data / Path(str(dataset)).name / "meta.pkl"
    return {table.name: table} if table.is_file() else {}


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
