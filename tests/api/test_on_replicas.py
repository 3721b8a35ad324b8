"""Replicas against one process. Collected only where tests/cluster/test_on_ray.py puts `server` on a cluster."""

from contextlib import closing

import numpy as np
import pytest

from engines import Sampling, check_engine, load_entry
from tests.api.server import GOLDEN, HELLO


def in_this_process(server, model):
    return closing(load_entry(server.pool.catalog[model], server.pool.options, lambda _: None, lambda _: None))


@pytest.mark.parametrize("model", [*GOLDEN, "smollm2-135m"])
def test_greedy_text_and_scores_are_those_of_one_process(server, model):
    with in_this_process(server, model) as local:
        expected = "".join(delta.text for delta in local.stream(HELLO, Sampling(temperature=0, max_tokens=24)))
        assert server.chat(model=model, temperature=0, max_tokens=24).choices[0].message.content == expected != ""
        clustered, ids = server.engine(model), local.encode("The red fox ran far")
        assert (clustered.info, clustered.score(ids)) == (local.info, local.score(ids))
        assert np.array_equal(clustered.logits(ids), local.logits(ids))


def test_the_checkup_finds_the_same(server):
    entry = server.pool.catalog["qed"]
    with in_this_process(server, "qed") as local:
        assert list(check_engine(server.engine("qed"), entry)) == list(check_engine(local, entry))


def test_both_replicas_have_served_the_api_tests(server):
    assert [report.requests > 0 for report in server.pool.cluster.reports] == [True, True]
