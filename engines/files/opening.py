"""Opens a source as what its checkpoint is: a whole model, a LoRA adapter or a GGUF file."""

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from engines.entry import CatalogEntry
from engines.errors import LoadError, SourceError
from engines.files.adapter_base import open_base
from engines.files.adapter_files import AdapterFiles
from engines.files.adapter_settings import ADAPTER_NAMES, read_settings
from engines.files.checkpoint_names import SHARD
from engines.files.gguf_files import GgufFiles
from engines.files.gguf_reader import split_refusal
from engines.files.model_files import ModelFiles
from engines.protocol import Progress


def open_files(entry: CatalogEntry, usual_names: Sequence[str], report: Callable[[Progress], None]) -> ModelFiles:
    files = ModelFiles(entry, (*usual_names, *ADAPTER_NAMES), report)
    if files.manifest.loads_itself:
        return files
    try:
        checkpoint = PurePosixPath(files.checkpoint)
    except LoadError:
        parts = sorted(name for name in files.source.names if name.endswith(".gguf") and SHARD.search(name))
        if parts and not files.has_checkpoint:
            raise split_refusal(files.source.describe(parts[0])) from None
        return files  # its code may need no checkpoint, and whatever does need one meets this error again
    if checkpoint.suffix.lower() == ".gguf":
        return GgufFiles(files)
    if checkpoint.name in ADAPTER_NAMES:
        settings = read_settings(files)
        return AdapterFiles(files, settings, open_base(files, settings, usual_names, report))
    _refuse_unchosen_adapter(files, checkpoint)
    return files


def _refuse_unchosen_adapter(files: ModelFiles, checkpoint: PurePosixPath) -> None:
    """Whole weights beside an adapter may be its base or the merged result, and nothing in them says which."""
    named = files.entry.checkpoint or files.manifest.checkpoint or files.entry.source.endswith(checkpoint.name)
    beside = [name for name in ADAPTER_NAMES if str(checkpoint.with_name(name)) in files.source.names]
    if beside and not named:
        raise SourceError(
            f"{files.source.label} has both a whole model, {checkpoint}, and an adapter, {beside[0]}. Name one of "
            f'these files as the source, or put a line such as checkpoint = "{beside[0]}" in terrarium.toml.'
        )
