"""/v1/completions and the tokenizer routes, as evaluation harnesses use them."""

import numpy as np
import openai
import pytest

from tests.api.server import GOLDEN

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on /v1/completions
HARNESS = {"temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}


def complete(server, prompt, model="owner/base", **options):
    return server.openai.completions.create(model=model, prompt=prompt, **options)


@pytest.mark.parametrize("prompt", ["Hi", [72, 105], ["Hi"], [[72, 105]]])
def test_every_form_of_prompt(server, prompt):
    reply = complete(server, prompt, echo=True)
    assert [(choice.text, choice.finish_reason) for choice in reply.choices] == [("Hi world", "stop")]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (2, 7)


def test_choices_are_numbered_by_prompt_and_then_by_n(server):
    reply = complete(server, ["a", "bb"], n=2, echo=True, max_tokens=2)
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(["a w"] * 2 + ["bb w"] * 2))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 8)


def test_echo_has_an_entry_for_each_token_and_the_first_is_null(server):
    logprobs = complete(server, [5, 6, 7], "qed", **HARNESS).choices[0].logprobs
    columns = logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs, logprobs.text_offset
    assert [len(column) for column in columns] == [4] * 4
    assert [value is None for value in logprobs.token_logprobs] == [True, False, False, False]
    assert logprobs.top_logprobs[0] is None


def test_the_last_entry_is_there_when_the_new_token_ends_the_text(server):
    [choice] = complete(server, "a", "parrot", **HARNESS | {"logit_bias": {"257": 100}}, stop="a").choices
    assert (choice.finish_reason, len(choice.logprobs.token_logprobs)) == ("stop", 2)


@pytest.mark.parametrize("model", GOLDEN)
def test_a_harness_gets_each_familys_own_scores(server, model):
    prefix = f"/models/{model}"
    ids = server.post(f"{prefix}/tokenize", prompt="The red fox ran far", add_special_tokens=False)["tokens"]
    engine = server.engine(model)
    ids.append(int(engine.logits(ids)[-1, : engine.info.vocab_size].argmax()))
    logits = engine.logits(ids).astype(np.float64)[:-1]
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    reply = server.post(f"{prefix}/v1/completions", model="any name", prompt=[ids, ids[:2]], **HARNESS)
    whole, start = (choice["logprobs"] for choice in reply["choices"])
    assert (len(whole["token_logprobs"]), len(start["token_logprobs"])) == (len(ids) + 1, 3)
    scores, rankings = whole["token_logprobs"][1:-1], whole["top_logprobs"][1:-1]
    assert scores == pytest.approx(expected[range(len(ids) - 1), ids[1:]], abs=1e-4)
    greedy = [score == max(ranking.values()) for score, ranking in zip(scores, rankings, strict=True)]
    assert greedy == list(expected[:, : engine.info.vocab_size].argmax(axis=1) == ids[1:])
    assert greedy[-1]


def test_partial_characters_never_share_a_key(server):
    logprobs = complete(server, "猫", "sam-keras", **HARNESS | {"logprobs": 20}).choices[0].logprobs
    assert logprobs.tokens[:3] == [r"bytes:\xe7", r"bytes:\x8c", r"bytes:\xab"]
    for token, score, ranking in list(
        zip(logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs, strict=True)
    )[1:]:
        assert len(ranking) in (20, 21)
        assert ranking[token] == score


@pytest.mark.parametrize("model", ["qed", "vocabfusion"])
def test_offsets_point_at_the_tokens_streamed_or_not(server, model):
    options = {"echo": True, "logprobs": 0, "max_tokens": 5, "temperature": 0}
    [choice] = complete(server, "The red fox", model, **options).choices
    tokens, offsets = choice.logprobs.tokens, choice.logprobs.text_offset
    assert choice.text.startswith("The red fox")
    placed = [(token, at) for token, at in zip(tokens, offsets, strict=True) if not token.startswith(("bytes:", "<"))]
    assert len(placed) > 5
    assert [(choice.text[at : at + len(token)], at) for token, at in placed] == placed

    chunks = [chunk.choices[0] for chunk in complete(server, "The red fox", model, **options, stream=True)]
    assert "".join(chunk.text for chunk in chunks) == choice.text
    assert [at for chunk in chunks for at in chunk.logprobs.text_offset] == offsets
    assert [chunk.finish_reason for chunk in chunks] == [None] * 4 + ["length"]


def test_no_new_tokens_scores_a_prompt_that_fills_the_context(server):
    engine = server.engine("qed")
    ids = [5 + index % 50 for index in range(engine.info.context_length)]
    reply = complete(server, ids, "qed", echo=True, logprobs=0, max_tokens=0)
    assert reply.choices[0].logprobs.token_logprobs == [None, *engine.score(ids)]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(ids), 0)
    with pytest.raises(openai.BadRequestError, match="the reply included"):
        complete(server, ids, "qed", **HARNESS)


@pytest.mark.parametrize("model", ["qed", "owner/base"])
def test_the_tokenizer_routes(server, model):
    prefix, info = f"/models/{model}", server.engine(model).info
    end = server.http.get(f"{prefix}/tokenizer_info").json()["eos_token"]
    ids = server.post(f"{prefix}/tokenize", prompt=f"The fox{end}", add_special_tokens=False)["tokens"]
    assert ids[-1] == info.end_token_id
    assert server.post(f"{prefix}/detokenize", tokens=ids) == {"prompt": f"The fox{end}"}
    assert [listed["id"] for listed in server.http.get(f"{prefix}/v1/models").json()["data"]] == [model]
    assert server.post(f"{prefix}/v1/chat/completions", messages=[{"role": "user", "content": "a"}])["model"] == model
