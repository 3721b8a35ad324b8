"""The real server on loopback: in this process over scripted models, or as `python app.py`."""

import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cli.serve import launch
from engines import Catalog, CatalogEntry, ModelPool
from hosting.settings import Settings
from tests.support.scripted import scripted_engine

ROOT = Path(__file__).parents[2]


@dataclass
class Model:
    """`reply` and `options` are those of `scripted_engine`. `on_load(report, reserve)` may wait or raise."""

    reply: object = "Hello."
    options: dict = field(default_factory=dict)
    on_load: object = None
    prompts: list = field(default_factory=list)
    engine: object = None

    def load(self, model_id, report, reserve):
        if self.on_load:
            self.on_load(report, reserve)
        self.engine = scripted_engine(model_id, self._reply_to, **self.options)
        return self.engine

    def _reply_to(self, prompt):
        self.prompts.append(prompt)
        return self.reply(prompt) if callable(self.reply) else self.reply


class Gate:
    """Holds a load at `progress` until it is opened."""

    def __init__(self, progress):
        self._progress, self._opened = progress, threading.Event()
        self.open = self._opened.set

    def __call__(self, report, reserve):
        report(self._progress)
        assert self._opened.wait(120)


def last_message(prompt):
    return prompt.rpartition("<|im_start|>user\n")[2].partition("<|im_end|>")[0]


def pool_of(models):
    """Each model's id is also its name."""
    return ModelPool(
        Catalog(CatalogEntry(name, name, "unused") for name in models),
        loader=lambda entry, options, report, reserve: models[entry.id].load(entry.id, report, reserve),
    )


@contextmanager
def serving(models, **settings):
    pool = pool_of(models)
    page = launch(Settings(**settings), pool)
    try:
        yield page
    finally:
        page.close(verbose=False)
        pool.close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running_app(*arguments, command=("app.py",)):
    """`python app.py` in a process of its own. Yields it and its address once it has announced itself."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TERRARIUM_")}
    line = [sys.executable, *command, "--host", "127.0.0.1", "--port", str(free_port()), *arguments]
    with subprocess.Popen(
        line, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output = ""
            while not (announced := re.search(r"Terrarium is at (\S+)", output)):
                output += (more := process.stdout.readline())
                assert more, f"the app ended early:\n{output}"
            yield process, announced[1]
        finally:
            process.kill()


@contextmanager
def serving_sources(*sources, **settings):
    """As `--model` offers them, with the real loader. Yields the address and the pool."""
    chosen = Settings(models=tuple(map(str, sources)), **settings)
    pool = chosen.model_pool()
    page = launch(chosen, pool)
    try:
        yield page.local_url, pool
    finally:
        page.close(verbose=False)
        pool.close()
