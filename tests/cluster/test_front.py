"""The parts of a cluster that need no Ray: flags, tokenizers that travel, and gathering."""

import asyncio
import pickle
import sys
from contextlib import aclosing, closing

import pytest

from cli.options import UsageError
from cli.server_options import read_settings
from engines import UnsupportedError, load
from engines.cluster.batches import in_batches
from engines.local import LocalEngine
from tests.support.models import FIXTURES, GOLDEN, run_python
from tests.support.scripted import scripted_engine


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--ray head", "HOST:PORT"),
        ("--ray head:70000", "HOST:PORT"),
        ("--ray ray://head:10001", "HOST:PORT"),
        ("--replicas 2", "no effect without --ray"),
        ("--ray local --replicas 0", "from 1 to"),
        ("--ray local --replicas 3 --max-replicas 2", "at least --replicas"),
        ("--ray local --replica-gpus 2", "from 0 to 1"),
        ("--ray local --device cuda:1", "Ray chooses"),
        ("--ray local --device cuda --replica-gpus 0", "above 0"),
    ],
)
def test_bad_flags(flags, cause):
    with pytest.raises(UsageError, match=cause):
        read_settings(flags.split(), {})


def test_default_limits_grow_with_the_replicas_and_chosen_ones_do_not():
    def limits(flags):
        chosen = read_settings(flags.split(), {}).limits
        return chosen.running_requests, chosen.traffic(public=False).waiting_requests

    running, waiting = limits("")
    assert limits("--ray head:6379 --replicas 2 --max-replicas 5") == (5 * running, 5 * waiting)
    assert limits("--ray local --replicas 2 --running-limit 16 --waiting-limit 3") == (16, 3)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UnsupportedError, match="`ray` extra"):
        read_settings(["--ray", "local"], {}).model_pool()


def test_ray_is_imported_only_when_asked_for():
    code = "import sys, cli.serve as serve; serve.read_settings([], {}).model_pool(); print('ray' in sys.modules)"
    assert run_python(code) == "False"


@pytest.mark.parametrize("fixture", [*FIXTURES, "template"])
def test_a_tokenizer_reads_the_same_after_the_trip(fixture):
    with closing(scripted_engine("a", "b") if fixture == "template" else load(GOLDEN / fixture)) as engine:
        copy = LocalEngine(*pickle.loads(pickle.dumps(engine.text_parts())), engine.scheduler)
        text = "The red " + engine.decode([engine.info.end_token_id or 0], keep_special=True) + " fox"
        for prompt in (text, [{"role": "user", "content": text}]):
            assert copy.prompt_ids(prompt) == engine.prompt_ids(prompt)
        ids = range(engine.info.vocab_size)
        assert copy.decode(ids) == engine.decode(ids)


def test_the_first_item_is_sent_alone_silence_is_a_heartbeat_and_the_end_does_not_wait():
    async def batches():
        go_on, seen = asyncio.Event(), []

        async def items():
            await go_on.wait()
            go_on.clear()
            yield 1
            await go_on.wait()
            for item in (2, 3, 4):
                await asyncio.sleep(0)
                yield item

        async for batch in in_batches(items(), lambda: 3600, heartbeat_seconds=0.01):
            seen.append(batch)
            go_on.set()
        return seen

    seen = asyncio.run(batches())
    assert (seen[0], [batch for batch in seen if batch]) == ([], [[1], [2, 3, 4]])


def test_closing_the_batches_closes_their_source():
    async def leave():
        closed = asyncio.Event()

        async def items():
            try:
                yield 1
                await asyncio.Event().wait()
            finally:
                closed.set()

        async with aclosing(in_batches(items(), lambda: 0, heartbeat_seconds=3600)) as batches:
            assert await anext(batches) == [1]
        return await asyncio.wait_for(closed.wait(), 60)

    assert asyncio.run(leave())
