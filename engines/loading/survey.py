"""What a load would find, without starting the model: for the commands that write it down or pack it."""

from dataclasses import dataclass

from engines.entry import CatalogEntry
from engines.families import USUAL_NAMES
from engines.files.model_files import ModelFiles
from engines.files.opening import open_files
from engines.finding.fitting import Fit
from engines.load_options import LoadOptions
from engines.loading.assembly import draft
from engines.loading.origins import describe
from engines.protocol import Origin


@dataclass(frozen=True)
class Survey:
    files: ModelFiles  # which remember what was read
    origins: tuple[Origin, ...]
    doubts: tuple[str, ...]
    fit: Fit | None  # if its class was found among the folder's code
    context_length: int
    start: list[int]


def survey(entry: CatalogEntry) -> Survey:
    """Raises what a load would."""
    files = open_files(entry, USUAL_NAMES, lambda progress: None)
    family, blueprint = draft(files, LoadOptions("cpu", "float32"), lambda size: None)
    found = describe(files, family, blueprint)
    fit = getattr(blueprint.network, "fit", None)
    return Survey(files, found["origins"], found["doubts"], fit, blueprint.context_length, blueprint.tokenizer.start)
