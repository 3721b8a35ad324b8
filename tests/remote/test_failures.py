"""A server's faults become clear errors that keep the text so far, and give away neither its key nor its address."""

import logging
import time
import traceback
from email.utils import formatdate
from functools import partial
from itertools import chain, repeat
from urllib.parse import quote

import pytest

from engines import BusyError, ContextLengthError, EngineError, RemoteError, RequestError, SourceError
from tests.support.endpoint import CUT, DONE, HANG, KEY, Answer, Endpoint, chunk, event, refusal, saying, whole

HI = [{"role": "user", "content": "Hi"}]
BEGUN = [chunk("So"), chunk(" far")]
PAGE = {"Content-Type": "text/html"}


def failure_of(engine):
    """The text that arrived, and the error after it."""
    text = ""
    try:
        for delta in engine.stream(HI):
            text += delta.text
    except EngineError as error:
        return text, error
    pytest.fail(f"The reply ended well: {text!r}")


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (refusal(401), RemoteError, "refused the key"),
        (refusal(404), RemoteError, "no such model"),
        (refusal(429, code="insufficient_quota"), RemoteError, "no credit left"),
        (refusal(503), BusyError, "still starting"),
        (refusal(400, "temperature is over 2"), RequestError, "It said: temperature is over 2"),
        (refusal(400, code="context_length_exceeded"), ContextLengthError, "too long for Far"),
        (whole({"object": "error", "message": "maximum context length is 8"}, 400), ContextLengthError, "is 8"),
        (whole({"error": {"code": 400, "type": "exceed_context_size_error"}}, 400), ContextLengthError, "too long"),
        (whole({"error": "runner crashed"}, 500), RemoteError, "(HTTP 500). Try again. It said: runner crashed"),
        (Answer(["<h1>Bad gateway</h1>"], 502, PAGE), RemoteError, "failed (HTTP 502)"),
        (Answer(["<h1>Sign in</h1>"], 200, PAGE), RemoteError, "other than a reply"),
        (Answer([DONE]), RemoteError, "sent no reply"),
        (Answer([CUT], status=None), RemoteError, "without an answer"),
        (Answer(repeat("[" * 100_000, 200), 500), RemoteError, "more than 8 MB"),
    ],
)
def test_a_refusal_names_its_cause(answer, kind, words, endpoint, connect):
    endpoint.answer = answer
    text, error = failure_of(connect())
    assert (text, type(error)) == ("", kind)
    assert words in str(error)


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ([CUT], "broke off"),
        ([], "broke off"),
        (['data: {"choi', CUT], "broke off"),
        ([event({"error": {"message": "out of memory"}}), DONE], "It said: out of memory"),
        (["event: error\ndata: overloaded\n\n"], "It said: overloaded"),
        ([chunk(finish="content_filter"), DONE], "content filter"),
        (["data: {broken\n\n"], "other than a reply"),
        ([chunk(["a list"])], "other than a reply"),
        ([f"data: {'[' * 100_000}\n\n"], "other than a reply"),
        (["data: ", *["x" * 100_000] * 200], "other than a reply"),
    ],
)
def test_a_broken_stream_keeps_its_text(rest, words, endpoint, connect):
    endpoint.answer = Answer([*BEGUN, *rest])
    text, error = failure_of(connect())
    assert (text, type(error)) == ("So far", RemoteError)
    assert words in str(error)


def test_an_endless_reply_is_ended(endpoint, connect):
    endpoint.answer = Answer(repeat(chunk("word " * 20_000), 1000))
    text, error = failure_of(connect())
    assert (len(text), "more than 1,000,000 characters" in str(error)) == (1_000_000, True)
    assert endpoint.left.wait(30)


def test_silence_times_out_and_pings_do_not_put_that_off(endpoint, connect):
    engine = connect(timeout=2)
    endpoint.answer = Answer(chain(BEGUN, *[[": ping\n\n", chunk(""), partial(time.sleep, 0.1)]] * 600))
    text, error = failure_of(engine)
    assert (text, "fell silent for 2 s" in str(error)) == ("So far", True)
    assert endpoint.left.wait(30)
    endpoint.models = Answer([HANG], status=None)
    with pytest.raises(SourceError, match=r"did not answer within 0\.1 s"):
        connect(timeout=0.1)


def test_a_429_says_how_long_to_wait(endpoint, connect):
    engine, in_ten_minutes = connect(), formatdate(time.time() + 600, usegmt=True)
    for header, seconds in [("12", 12), ("0", 1), ("9" * 400, 3600), ("soon", 5), (in_ten_minutes, 600)]:
        endpoint.answer = refusal(429, Retry_After=header)
        _, error = failure_of(engine)
        assert type(error) is BusyError
        assert error.retry_after == pytest.approx(seconds, rel=0.1)


def test_a_server_that_is_down_is_told_at_load_and_later(endpoint, connect):
    with Endpoint() as other:
        engine = connect(url=other.url)
    assert "The server of Far cannot be reached" in str(failure_of(engine)[1])
    with pytest.raises(SourceError, match="cannot be reached"):
        connect(url=other.url)


def test_a_redirect_is_not_followed(endpoint, connect):
    with Endpoint() as other:
        endpoint.answer = Answer([], 307, {"Location": f"{other.url}/chat/completions"})
        assert "redirects elsewhere" in str(failure_of(connect())[1])
        assert other.requests == []


def test_an_echoed_key_or_address_reaches_no_message_and_no_log(endpoint, connect, caplog):
    caplog.set_level(logging.DEBUG)
    engine = connect()
    echo = f"{KEY} {quote(KEY, safe='')} {KEY[:5]}***{KEY[-7:]} at {endpoint.url} or {endpoint.address} gpu-box:8000"
    told = []
    for answer in [
        *(refusal(status, echo) for status in (400, 401, 404, 429, 500)),
        Answer([event({"error": echo})]),
        Answer([], 302, {"Location": f"/login?key={KEY}"}, reason=KEY),
        Answer([], 200, {"Content-Type": KEY}),
        Answer([], 200, {f"bad {KEY}": "header"}),
    ]:
        endpoint.answer = endpoint.models = answer
        told += traceback.format_exception(failure_of(engine)[1])
        try:
            told.append(repr(connect().info))
        except EngineError as error:
            told += traceback.format_exception(error)
    seen = "".join(told) + caplog.text
    assert "It said: [hidden] [hidden] [hidden] at [hidden] or [hidden] [hidden]" in seen
    assert [secret for secret in ("Lantern", "127.0.0.1", "gpu-box") if secret in seen] == []


def test_a_key_in_a_reply_is_hidden_however_it_is_split(endpoint, connect):
    engine = connect()

    def pieces(*sent):
        endpoint.answer = saying(*sent)
        return [delta.text for delta in engine.stream(HI)]

    for split in ([f"({KEY})"], [*f"({KEY})"], [f"({KEY[:-1]}", f"{KEY[-1]})"]):
        assert "".join(pieces("It is ", *split)) == "It is ([hidden])"
    # What is held back must not tell a right guess at the key's start from a wrong one.
    assert [*map(len, pieces("a ", KEY[:9], " b"))] == [*map(len, pieces("a ", "x" * 9, " b"))]
