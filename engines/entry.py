"""One model that can be asked for."""

from dataclasses import dataclass, field

from engines.remote.endpoint import Endpoint
from engines.settings import Sampling


@dataclass(frozen=True)
class CatalogEntry:
    id: str
    name: str
    source: str  # owner/repo, owner/repo:file, a folder or a file
    description: str = ""
    family: str | None = None  # None: detect it
    tokenizer: str | None = None  # a repository or folder to look in when the source has no tokenizer
    reasoning_markers: tuple[str, str] | None = None
    sampling: Sampling = field(default_factory=Sampling)
    aliases: tuple[str, ...] = ()  # other ids that it answers to
    checkpoint: str | None = None  # which file of the source, if it has several
    run: str | None = None  # the id of the training run that it is a checkpoint of
    step: int | None = None
    trusted: bool = False  # whether its code may run; set by the host's consent alone, never by a file
    remote: Endpoint | None = None  # set by the host's catalog file alone; `source` then names no files
