"""The record and the turn runner, without a browser."""

import asyncio

import pytest
from pydantic import ValidationError

from engines import Sampling
from hosting.conversation import Conversation
from tests.page.site import Model, pool_of
from ui.kit.jobs import follow
from ui.kit.turns import ModelChoice, TurnRunner


def run_together(models, message="hi", sampling=None):
    async def run():
        runners = [
            TurnRunner(pool, ModelChoice(name, sampling or Sampling()), Conversation(), message) for name in models
        ]
        async for _ in follow(*runners):
            pass
        return [runner.turn for runner in runners]

    pool = pool_of(models)
    try:
        return asyncio.run(run())
    finally:
        pool.close()


def test_a_record_survives_json():
    sampling = Sampling(stop=["!"], logit_bias={5: 1.0}, seed=3)
    turns = run_together({"chat": Model("猫\n  x")}, "a\r\n🦊", sampling)
    text = Conversation(system="Be brief.", turns=turns).model_dump_json()

    restored = Conversation.model_validate_json(text)
    assert restored.model_dump_json() == text
    assert (restored.turns[0].message, restored.turns[0].reply.text) == ("a\r\n🦊", "猫\n  x")
    assert Sampling(**restored.turns[0].reply.sampling).over(sampling).logit_bias == {5: 1.0}


def test_a_record_of_another_version_is_refused():
    with pytest.raises(ValidationError, match="version"):
        Conversation.model_validate({"version": 2, "turns": []})


def test_half_a_surrogate_pair_is_replaced():
    assert Conversation(system="a\ud83e").system == "a\ufffd"


def test_an_unexpected_error_fails_one_runner_and_hides_its_details(monkeypatch):
    class Broken(Model):
        def load(self, *arguments):
            engine = super().load(*arguments)
            monkeypatch.setattr(engine, "fit", lambda *arguments, **options: {}["/home/host/secret"])
            return engine

    failed, finished = (turn.reply for turn in run_together({"broken": Broken(), "sound": Model()}))
    assert (failed.ending, finished.ending, finished.text) == ("failed", "finished", "Hello.")
    assert "KeyError" in failed.error
    assert "secret" not in failed.error
