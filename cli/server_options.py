"""The server's flags and variables, read into its settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cli import access_options, cluster_options, limit_options
from cli.options import Option, matching, one_of, read_options, size, switch, whole_number
from engines import BACKENDS, PRECISIONS, LoadOptions
from hosting.settings import LOOPBACK, Settings, default_data_dir

_LOAD_OPTIONS = ("device", "precision", "backend", "cache_memory", "stuck_seconds")
NO_COMPILE = Option("--no-compile", None, switch, "run a model that has no family on its own code, however slow")

OPTIONS = (
    Option(
        "--model",
        "SOURCE",
        str,
        "a catalog id, owner/repo, owner/repo:file, folder or file; repeatable, and the first is the default",
        repeatable=True,
    ),
    Option("--catalog", "FILE", Path, "a TOML file that adds to the built-in models or replaces them"),
    Option("--trust-code", None, switch, "let the code and pickles of the sources in --model and --catalog run"),
    Option(
        "--host",
        "ADDRESS",
        matching(r"[\w.:\[\]-]+", "a host name or an IP address"),
        "where to listen (default: 127.0.0.1; on a Space, 0.0.0.0)",
    ),
    Option(
        "--port", "PORT", whole_number(65535), "default: PORT, else the first free from 7860", fallback_variable="PORT"
    ),
    *access_options.OPTIONS,
    Option("--any-model-name", None, switch, "answer API requests for an unknown model with the default one"),
    Option("--trim-prompts", None, switch, "cut overlong prompts on the OpenAI routes instead of refusing them"),
    Option(
        "--device",
        "DEVICE",
        matching(r"auto|cpu|mps|cuda(:[0-9]+)?", "auto, cpu, mps, cuda or cuda:N"),
        "auto (default), cpu, mps, cuda or cuda:N",
    ),
    Option("--precision", "TYPE", one_of(PRECISIONS), f"{', '.join(PRECISIONS)} (default: auto)"),
    Option("--backend", "NAME", one_of(BACKENDS), f"{', '.join(BACKENDS)} (default: auto)"),
    NO_COMPILE,
    Option("--memory-budget", "SIZE", size, "memory for loaded models, such as 4GB (default: 60% of the machine's)"),
    Option(
        "--cache-memory",
        "SIZE",
        size,
        "memory that each model may hold for its KV cache (default: follows the model's size)",
    ),
    Option(
        "--stuck-seconds",
        "N",
        whole_number(86_400),
        "how long one step may take before its model counts as hung (default: 60)",
    ),
    Option("--data-dir", "FOLDER", Path, "where votes are kept (default: .terrarium in the home folder)"),
    Option("--threads", "N", whole_number(1024), "compute threads (default: the cores this process may use)"),
    *cluster_options.OPTIONS,
    *limit_options.OPTIONS,
)


def read_settings(arguments: Sequence[str], environment: Mapping[str, str]) -> Settings:
    given = read_options(OPTIONS, arguments, environment, description="Chat with small language models in a browser.")
    on_space = bool(environment.get("SPACE_ID"))
    settings = Settings(
        models=given.get("model", ()),
        catalog=given.get("catalog"),
        trust_code=given.get("trust_code", False),
        on_space=on_space,
        host=given.get("host", "0.0.0.0" if on_space else LOOPBACK).strip("[]"),
        port=given.get("port"),
        load_options=load_options(given),
        memory_budget=given.get("memory_budget"),
        data_dir=given.get("data_dir", default_data_dir()).expanduser(),
        threads=given.get("threads"),
        any_model_name=given.get("any_model_name", False),
        trim_prompts=given.get("trim_prompts", False),
        **access_options.chosen(given),
        **limit_options.chosen(given),
    )
    return cluster_options.with_cluster(settings, given)


def load_options(given: Mapping[str, Any]) -> LoadOptions:
    chosen = {name: given[name] for name in _LOAD_OPTIONS if name in given}
    return LoadOptions(**chosen, compile=not given.get("no_compile"))
