import asyncio
import io
import json
import zlib
from pathlib import Path

import numpy as np

from engines import Catalog, CatalogEntry, ModelPool
from engines.text.chat_formats import Continuation, Template, Transcript
from engines.text.hub_tokenizer import HubTokenizer
from evaluation.records import DataFile
from evaluation.runs import Evaluation
from evaluation.tasks.opening import KINDS, read_task
from evaluation.tasks.report import Report
from evaluation.tasks.run import TaskRun
from evaluation.tasks.task import TaskOptions
from tests.support.scripted import CHATML, END, START, ScriptedRunner, byte_tokenizer, engine_over

GOLDEN = Path(__file__).parents[1] / "golden"


class Guesser(ScriptedRunner):
    """Finds every token equally likely, and remembers each window's ids."""

    def __init__(self, width, seconds_per_step=0.0):
        super().__init__(lambda ids: (), width, np.zeros(width), seconds_per_step)
        self.states = []

    def new_state(self):
        self.states.append(super().new_state())
        return self.states[-1]


def guessing_engine(inner, *, seconds_per_step=0.0, **details):
    """`inner` is a `tokenizers.Tokenizer`."""
    tokenizer = HubTokenizer("test", inner)
    runner = Guesser(tokenizer.size, seconds_per_step)
    return engine_over(runner, tokenizer, {"continue": Continuation()}, width=tokenizer.size, **details)


def pool_over(**engines):
    """An exception in an engine's place is raised by its load."""

    def load(entry, *_):
        if isinstance(engines[entry.id], Exception):
            raise engines[entry.id]
        return engines[entry.id]

    return ModelPool(Catalog(CatalogEntry(name, name, "unused") for name in engines), loader=load)


def complete(pool, make_run, watch=lambda evaluation: None):
    async def follow():
        async for _ in evaluation.follow(0.005):
            watch(evaluation)

    evaluation = Evaluation(pool, map(make_run, pool.catalog))
    asyncio.run(follow())
    return evaluation.runs


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def task_of(content, name="task", kind=None, **options):
    """`content` is bytes, text, or a list of records."""
    content = json_lines(content) if isinstance(content, list) else content
    data = content if isinstance(content, bytes) else content.encode()
    return read_task(name, [DataFile(io.BytesIO(data), name)], TaskOptions(**options), KINDS.get(kind))


def report_on(task, watch=lambda evaluation: None, **engines):
    return Report(task, complete(pool_over(**engines), lambda entry: TaskRun(entry, [task]), watch))


class Hasher(ScriptedRunner):
    """Its logits are a random function of all the bytes before, so any token out of place changes a score."""

    def __init__(self, seed):
        super().__init__(None, END + 1, END)
        self.seed, self.rows, self.widest = seed, 0, 0

    def logprobs(self, ids):
        logits = np.random.default_rng([self.seed, zlib.crc32(np.array(ids))]).normal(size=self.width)
        return logits - np.log(np.exp(logits).sum())

    def total(self, before, scored):
        """The log-probability of `scored`. Each is text, or a list of texts and ids."""
        before, scored = (ids_in([parts] if isinstance(parts, str) else parts) for parts in (before, scored))
        return sum(self.logprobs(before + scored[:at])[token] for at, token in enumerate(scored))

    def step(self, segments):
        rows, self.widest = [], max(self.widest, len(segments))
        for state, ids, outputs, _ in segments:
            state.ids += ids
            state.length, self.rows = len(state.ids), self.rows + len(ids)
            rows += [self.logprobs(state.ids[:end]) for end in range(state.length - outputs + 1, state.length + 1)]
        return np.array(rows, np.float32).reshape(-1, self.width)


def ids_in(parts):
    return [token for part in parts for token in (part.encode() if isinstance(part, str) else [part])]


def hashing_engine(seed=0, template=CHATML, **details):
    """Without a `template` it is a base model."""
    tokenizer = HubTokenizer("bytes", byte_tokenizer())
    base = {"continue": Continuation(), "transcript": Transcript()}
    formats = {"template": Template(template, "test")} if template else base
    details = {
        "width": tokenizer.size,
        "stop_ids": {END},
        "start_token_id": START,
        "chat_template": template,
        **details,
    }
    return engine_over(Hasher(seed), tokenizer, formats, **details)
