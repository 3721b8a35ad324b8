"""`response_format`. The golden models have random weights, so only enforcement can make their replies valid."""

import json
from typing import Literal

import jsonschema
import pydantic
import pytest

PET = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "minimum": 0, "maximum": 30},
        "kind": {"enum": ["cat", "dog", "猫"]},
        "tricks": {"type": "array", "items": {"type": "string", "pattern": "^[a-z]{1,8}$"}, "maxItems": 2},
    },
    "required": ["name", "age", "kind", "tricks"],
    "additionalProperties": False,
}


def finished_pets(server, model, seeds):
    """Checks every reply that ended with `stop`, and returns those."""
    layout, finished = {"type": "json_schema", "json_schema": {"name": "pet", "schema": PET}}, []
    for seed in range(0, seeds, 10):
        options = {"model": model, "response_format": layout, "temperature": 1, "max_tokens": 120}
        choices = server.chat("Invent a pet.", **options, seed=seed, n=10).choices
        finished += [choice.message.content for choice in choices if choice.finish_reason == "stop"]
    for text in finished:
        jsonschema.validate(json.loads(text), PET)
    return finished


@pytest.mark.parametrize("model", ["qed", "sam-keras"], ids=["sentencepiece", "byte-level"])
def test_replies_follow_the_schema(server, model):
    assert len(set(finished_pets(server, model, 20))) >= 10


@pytest.mark.slow
def test_smollm2_follows_the_schema_over_100_seeds(server, record_property):
    finished = finished_pets(server, "smollm2-135m", 100)
    record_property("finished", len(finished))
    assert len(set(finished)) >= 80


def test_the_clients_own_parser(server):
    class Verdict(pydantic.BaseModel):
        mood: Literal["glad", "sad"]
        sure: bool

    messages = [{"role": "user", "content": "Well?"}]
    reply = server.openai.chat.completions.parse(model="qed", messages=messages, response_format=Verdict, seed=1)
    assert isinstance(reply.choices[0].message.parsed, Verdict)


def test_json_object_allows_any_object_and_nothing_else(server):
    def reply_to(text):
        return server.chat(text, response_format={"type": "json_object"}, max_tokens=40).choices[0]

    kept = reply_to('{"a": [1, null]} and more')
    assert (kept.message.content, kept.finish_reason) == ('{"a": [1, null]}', "stop")
    assert reply_to("[1]").message.content.startswith("{")
