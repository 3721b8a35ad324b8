"""What the host chose when starting the server."""

from dataclasses import dataclass, field
from pathlib import Path

from engines import Catalog, ClusterOptions, ClusterPool, Loader, LoadOptions, ModelPool, ReplicaSetup, load_entry
from hosting.host_paths import discreet
from hosting.limits import Limits
from hosting.privacy import is_loopback
from hosting.quiet_log import without_words

LOOPBACK = "127.0.0.1"


def default_data_dir() -> Path:
    return Path.home() / ".terrarium"


@dataclass(frozen=True, kw_only=True)
class Settings:
    models: tuple[str, ...] = ()  # offered ahead of the catalog; the first is the default
    catalog: Path | None = None
    trust_code: bool = False  # the code of `models` and of the catalog file's sources may run
    host: str = LOOPBACK
    port: int | None = None  # None: the first free one from Gradio's default
    share: bool = False
    on_space: bool = False
    load_options: LoadOptions = field(default_factory=LoadOptions)
    memory_budget: int | None = None  # bytes; None: the pool's share of the machine's memory
    threads: int | None = None  # None: follow the CPU quota
    cluster: ClusterOptions | None = None  # None: the models run in this process
    data_dir: Path = field(default_factory=default_data_dir)  # created when something is first stored
    api_key: str | None = field(default=None, repr=False)  # guards the API, but not the page
    auth: tuple[str, str] | None = field(default=None, repr=False)  # a user name and a password
    public_url: str | None = None  # where the host's own reverse proxy offers this server; no closing slash
    log_details: bool = False  # log the words of exceptions, which may quote what visitors wrote
    trusted_proxies: tuple[str, ...] = ()  # addresses or networks whose forwarded headers are believed
    allowed_origins: tuple[str, ...] = ()  # whose pages may call the API, besides ours and loopback's; "*" is any
    any_model_name: bool = False  # an unknown name in an API request means the default model
    trim_prompts: bool = False  # the OpenAI routes cut an overlong prompt instead of refusing it
    limits: Limits = field(default_factory=Limits)

    @property
    def private(self) -> bool:
        """Whether the server is meant for this machine alone."""
        reached_from_outside = self.share or self.on_space or self.public_url or self.trusted_proxies
        return is_loopback(self.host) and not reached_from_outside

    def model_pool(self, loader: Loader | None = None) -> ModelPool:
        """An empty pool over the chosen models. Raises `SourceError` for a bad catalog or model source.

        With a cluster, it waits for the replicas, and closing the pool removes them.
        """
        catalog = Catalog.read(self.catalog, trust_code=self.trust_code)
        catalog = catalog.with_first(self.models, trust_code=self.trust_code)
        if self.cluster:
            quiet = None if self.log_details else without_words
            loader = discreet(loader or load_entry)  # a replica also loads for a reply, past the front's own loader
            setup = ReplicaSetup(self.load_options, self.memory_budget, loader=loader, log_filter=quiet)
            return ClusterPool(catalog, self.cluster, setup)
        return ModelPool(catalog, self.load_options, memory_budget=self.memory_budget, loader=loader or load_entry)
