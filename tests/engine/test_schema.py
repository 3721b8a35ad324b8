"""Random weights want anything but JSON, so only the schema can make these replies valid."""

import json

import jsonschema
import pytest

from engines import RequestError, Sampling, load
from tests.support.models import GOLDEN, text_of

SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": ["The fox", "猫"]}, "b": {"type": "string", "maxLength": 4}, "c": {"type": "boolean"}},
    "required": ["a", "b", "c"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("schema", [SCHEMA, {"type": "integer", "minimum": 3, "maximum": 40}])
@pytest.mark.parametrize("fixture", ["qed", "symbio", "sam-weights"])
def test_replies_follow_the_schema(fixture, schema):
    engine, replies = load(GOLDEN / fixture), set()
    for seed in range(20):
        deltas = list(engine.stream("The", Sampling(seed=seed, temperature=2, json_schema=schema)))
        assert deltas[-1].finish_reason == "stop"
        jsonschema.validate(json.loads(text_of(deltas)), schema)
        replies.add(text_of(deltas))
    assert len(replies) > 2


@pytest.mark.parametrize("schema", [{"type": "banana"}, {"$ref": "#/nowhere"}, {"type": "array", "uniqueItems": True}])
def test_a_schema_that_cannot_be_enforced_is_refused(schema):
    with pytest.raises(RequestError, match="cannot be enforced"):
        load(GOLDEN / "qed").stream("The", Sampling(json_schema=schema))
