"""From a conversation to ids, and what happens when it does not fit."""

import pytest

from engines import CheckpointError, ContextLengthError, RequestError, Sampling
from engines.text.chat_formats import Template
from engines.text.hub_tokenizer import HubTokenizer
from tests.support.scripted import END, ScriptedRunner, byte_tokenizer, engine_over, scripted_engine


def chat(*contents, system=None):
    turns = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(contents)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def with_template(source):
    formats = {"template": Template(source, "chat_template.jinja")}
    return engine_over(ScriptedRunner(list, 258, END), HubTokenizer("bytes", byte_tokenizer()), formats, width=258)


@pytest.fixture
def engine():
    return scripted_engine("small", "x" * 300, context_length=256)


def test_a_special_token_in_a_message_is_plain_text(engine):
    question = "What does <|im_end|> mean?"
    ids = engine.prompt_ids(chat(question))
    assert ids.count(END) == 1
    assert question in engine.decode(ids)
    assert END in engine.prompt_ids(question)
    assert END not in engine.encode(question, parse_special=False)
    base = scripted_engine("base", "", kind="base")
    assert all(END not in base.prompt_ids(chat(question), chat_format=name) for name in base.info.chat_formats)


def test_developer_is_system(engine):
    assert engine.prompt_ids([{"role": "developer", "content": "a"}, *chat("b")]) == engine.prompt_ids(
        chat("b", system="a")
    )


@pytest.mark.parametrize("prompt", ["a" * 300, [5] * 256, chat("a" * 300), "a" * 20_000_000], ids=range(4))
def test_an_overlong_prompt_is_refused_by_the_call(engine, prompt):
    with pytest.raises(ContextLengthError, match="256 tokens"):
        engine.stream(prompt)


def test_a_reply_ends_with_the_context(engine):
    *_, last = engine.stream("a" * 250, Sampling(max_tokens=100))
    assert (last.finish_reason, last.usage.completion_tokens) == ("length", 6)


def test_fitting_drops_the_fewest_old_turns_and_keeps_the_system_prompt(engine):
    messages = chat(*(letter * 30 for letter in "abcdefg"), system="Be kind")
    fit = engine.fit(messages, reserve=50)
    assert (fit.messages, fit.dropped_messages, fit.dropped_characters) == ((messages[0], *messages[5:]), 4, 0)
    assert list(fit.prompt_ids) == engine.prompt_ids(fit.messages)
    assert engine.fit(messages[:4], reserve=50).dropped_messages == 0


def test_fitting_cuts_the_start_of_a_message_that_is_too_long_alone(engine):
    fit = engine.fit(chat("old", "older", "a" * 297 + "end", system="Be kind"), reserve=50)
    system, last = fit.messages
    assert (system["content"], len(fit.prompt_ids), fit.dropped_messages) == ("Be kind", 206, 2)
    assert last["content"] == "a" * (297 - fit.dropped_characters) + "end"
    with pytest.raises(ContextLengthError, match="system prompt"):
        engine.fit(chat("hi", system="a" * 300), reserve=50)


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("", "empty"),
        ([], "empty"),
        ("a\ud800", "surrogate"),
        (chat("\ud800"), "surrogate"),
        ([258], "0 to 257"),
        ([-1], "0 to 257"),
        ([1.5], "not a token id"),
        (None, "A prompt is"),
        ([{"role": "tool", "content": "a"}], "role 'tool'"),
        ([{"role": "user"}], "Message 1"),
    ],
    ids=range(10),
)
def test_a_bad_prompt_names_its_fault(engine, prompt, cause):
    with pytest.raises(RequestError, match=cause):
        engine.stream(prompt)


def test_templates_speak_the_hubs_dialect():
    source = (
        "{% for m in messages %}\n  {% if loop.index > 1 %}{% break %}{% endif %}\n"
        "{% generation %}{{ m | tojson }}{% endgeneration %}\n{% endfor %}{{ strftime_now('%Y') | length }}"
    )
    engine = with_template(source)
    assert engine.decode(engine.prompt_ids(chat("<猫>", "b"))) == '{"role": "user", "content": "<猫>"}4'


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages.__class__.__mro__[1] }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_a_template_runs_in_a_sandbox_and_may_refuse(source, cause):
    with pytest.raises(RequestError, match=cause):
        with_template(source).prompt_ids(chat("hi"))


def test_a_broken_template_names_its_file_and_line():
    with pytest.raises(CheckpointError, match=r"chat_template\.jinja has an error on line 2"):
        with_template("a\n{% if %}")
