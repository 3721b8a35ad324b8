"""A seed fixes the text on the native backend, whatever else the server is doing."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from engines import Catalog
from tests.api.server import golden_entries, running_server

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on /v1/completions
PROMPT = "The red fox ran over the hill and met a"


@pytest.fixture(scope="module")
def cold_server():
    with running_server({}, [*golden_entries(), Catalog.read()["smollm2-135m"]]) as server:
        yield server


@pytest.mark.parametrize("model", ["qed", "aetheris", "symbio", pytest.param("smollm2-135m", marks=pytest.mark.slow)])
def test_streamed_or_not_alone_or_among_seven_cold_or_cached(cold_server, model):
    engine = cold_server.engine(model)
    assert engine.info.backend == "native"
    options = {
        "model": model,
        "temperature": 1.2,
        "max_tokens": 24,
        "logit_bias": {engine.info.end_token_id or 0: -100},
    }

    def create(prompt=PROMPT, seed=7, **more):
        return cold_server.openai.completions.create(prompt=prompt, seed=seed, **options | more)

    def streamed():
        return "".join(chunk.choices[0].text for chunk in create(stream=True))

    cold, cached = create(), create()
    assert cold.usage.prompt_tokens_details.cached_tokens == 0 < cached.usage.prompt_tokens_details.cached_tokens
    text = cold.choices[0].text
    assert text == cached.choices[0].text == streamed() != create(seed=8).choices[0].text

    others = [f"{number} go " * number for number in range(1, 8)]
    cold_server.pool.close()  # so that the batch starts cold too
    assert create([*others[:3], PROMPT, *others[3:]]).choices[3].text == text
    with ExitStack() as streams, ThreadPoolExecutor(7) as threads:
        for stream in threads.map(lambda prompt: create(prompt, max_tokens=2000, stream=True), others):
            next(streams.enter_context(stream))
        assert streamed() == text
