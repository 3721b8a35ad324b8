"""Finds the model that an adapter was trained over."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from engines.catalog import HUB_SOURCE
from engines.entry import CatalogEntry
from engines.errors import SourceError, UnsupportedError
from engines.files.adapter_settings import ADAPTER_NAMES, BASE_KEY, MERGE_IT, AdapterSettings
from engines.files.model_files import ModelFiles
from engines.files.sources import Folder
from engines.protocol import Progress

# Repositories from before the hub had owners, which training scripts still name so.
_OWNERS = {"distilgpt2": "distilbert"} | {
    f"gpt2{size}": "openai-community" for size in ("", "-medium", "-large", "-xl")
}


def open_base(
    adapter: ModelFiles, settings: AdapterSettings, usual_names: Sequence[str], report: Callable[[Progress], None]
) -> ModelFiles:
    """The base is never trusted: the host's consent was for the adapter, whose file could name any base."""
    config = settings.config
    stated = str(config.get(BASE_KEY, "")).strip()
    try:
        source = _locate(stated, adapter, settings)
        name = Path(source).name
        base = ModelFiles(CatalogEntry(name, name, source), usual_names, report)
        checkpoint, layout = PurePosixPath(base.checkpoint), base.config("config.json", required=True)
    except SourceError as error:
        raise SourceError(
            f"{adapter.source.describe(adapter.checkpoint)} is an adapter, and its base cannot be opened. {error} "
            f"To name the base, set `{BASE_KEY}` in {settings.file} to its folder or to owner/repo."
        ) from error
    where = f"{base.source.label}, the base that {config.name} names,"
    if checkpoint.name in ADAPTER_NAMES:
        raise UnsupportedError(f"{where} is an adapter too. {MERGE_IT}")
    if layout.get("quantization_config") or checkpoint.suffix.lower() == ".gguf":
        raise UnsupportedError(f"{where} is quantised. Set `{BASE_KEY}` to the model that it was made from.")
    if layout.get("auto_map") or ("model.py" in base.source.names and "model.py" not in adapter.source.names):
        raise UnsupportedError(
            f"{where} brings its own code, which is never run for an adapter, even with --trust-code. {MERGE_IT}"
        )
    if not isinstance(base.source, Folder) and config.get("revision", "main") != "main":
        raise UnsupportedError(
            f"{config.name} sets `revision` to {config.get('revision')!r:.80}, and only a repository's main branch "
            f"is read. Download that revision of {source}, and set `{BASE_KEY}` to its folder."
        )
    if scripts := sorted(name for name in base.source.names if name.endswith(".py")):
        adapter.doubts.append(f"The code in its base, such as {base.source.describe(scripts[0])}, was passed over.")
    return base


def _locate(stated: str, adapter: ModelFiles, settings: AdapterSettings) -> str:
    if not stated:
        raise SourceError("None is named.")
    is_local = isinstance(adapter.source, Folder)
    if is_local:
        # A relative path began where training ran, which is most often above the adapter.
        folder, path = adapter.source.path(settings.file).parent, stated.replace("\\", "/")
        for start in (folder, *folder.parents, Path.cwd()):
            with suppress(OSError, RuntimeError):  # it may lead into a home that is closed or unknown here
                if ((place := start / Path(path).expanduser()) / "config.json").is_file():
                    return str(place.resolve())
    repository = f"{_OWNERS[stated]}/{stated}" if stated in _OWNERS else stated
    # A visitor may add a repository, which must not reach the models on the host's disk.
    if HUB_SOURCE.fullmatch(repository) and not Path(repository).exists():
        return repository
    if is_local:
        raise SourceError(f"{stated} is not a folder with a config.json, here or above the adapter.")
    raise SourceError(f"{stated} is a path, and an adapter from the hub may only name a base on the hub.")
