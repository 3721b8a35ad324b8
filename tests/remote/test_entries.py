"""What a catalog file may say of a remote model, and that nothing else can name one."""

import subprocess
import sys

import pytest

from engines import Catalog, EngineError, ModelPool, SourceError, load
from tests.support.endpoint import KEY, KEY_VARIABLE, read_catalog
from tests.support.models import ROOT, copy_fixture
from ui.workshop.additions import Addition

URL = 'url = "http://127.0.0.1:1/v1"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{URL}api_key = "{KEY}"', "must hold no key"),
        (f'{URL}apiKey = "{KEY}"', "must hold no key"),
        (f'{URL}headers = {{ Authorization = "{KEY}" }}', "must hold no key"),
        (f'{URL}key_variable = "{KEY}"', "never the key itself"),
        (f'{URL}key_variable = "hf_Quiet7Lantern"', "never the key itself"),
        ('url = "http://me:Quiet7Lantern@127.0.0.1/v1"', "user name or a password"),
        (f'url = "http://127.0.0.1/v1?key={KEY}"', "must end before"),
        ('url = "localhost:8000"', "http or https address"),
        ('url = "file:///Quiet7Lantern"', "http or https address"),
        ('url = "http://127.0.0.1:port/v1"', "http or https address"),
        ('url = "http://[::1/v1"', "http or https address"),
        ('url = "http:///v1"', "http or https address"),
        ("url = 8000", "`url` must be a string"),
        ('source = "http://me:Quiet7Lantern@127.0.0.1/v1"', "goes in `url`"),
        ('base_url = "http://127.0.0.1/v1"', "or a server's `url`"),
        (f'{URL}source = "a/b"', "takes no `source`"),
        (f'{URL}server = "tgi"', "one of: terrarium, vllm"),
        (f"{URL}timeout = 0", "number of seconds"),
        (f"{URL}timeout = nan", "number of seconds"),
        (f"{URL}context_length = true", "whole number"),
        (f'{URL}unsupported = ["heat"]', "list of settings"),
        (f"{URL}max_tokens = 5", r"unknown keys: \['max_tokens'\]"),
        ('source = "a/b"\nkey_variable = "A_KEY"', "unknown keys"),
    ],
)
def test_a_mistake_is_named_and_never_quoted(text, cause, tmp_path):
    with pytest.raises(SourceError, match=cause) as caught:
        read_catalog(tmp_path, f"[models.far]\n{text}")
    assert "[models.far]" in str(caught.value)
    assert "Quiet7Lantern" not in str(caught.value)


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions", "/v1 "])
def test_an_address_is_read_as_people_paste_it(path, endpoint, connect):
    list(connect(url=f"HTTP://{endpoint.address}{path}", server="Ollama").stream([{"role": "user", "content": "Hi"}]))
    assert [request.path for request in endpoint.requests] == ["/v1/models", "/v1/chat/completions"]


@pytest.mark.parametrize(("value", "cause"), [(" ", "is not set"), (f"{KEY}\nmore", "has a space or a character")])
def test_a_bad_variable_is_told_at_start_and_at_use(value, cause, endpoint, connect, monkeypatch, caplog):
    monkeypatch.setenv(KEY_VARIABLE, value)
    with pytest.raises(SourceError, match=f"{KEY_VARIABLE} {cause}"):
        connect()
    assert f"far will not load: The variable {KEY_VARIABLE} {cause}" in caplog.text
    assert KEY not in caplog.text
    assert endpoint.requests == []


def test_only_the_catalog_file_can_name_an_endpoint(endpoint, tmp_path):
    folder = copy_fixture("qed", tmp_path)
    (folder / "terrarium.toml").write_text(f'url = "{endpoint.url}"\nkey_variable = "{KEY_VARIABLE}"')
    (catalog_file := tmp_path / "other.toml").write_text(endpoint.table())
    pool = ModelPool(Catalog.read())
    for source in (endpoint.url, "remote:far", str(folder), str(catalog_file)):
        with pytest.raises(EngineError):
            Addition(pool, source).complete()
    with pytest.raises(SourceError):
        load(endpoint.url)
    assert endpoint.requests == []


def test_the_commands_use_a_remote_model_or_say_why_not(endpoint, tmp_path):
    (catalog := tmp_path / "models.toml").write_text(endpoint.table())
    (text := tmp_path / "text.txt").write_text("Where are you?\n")
    script = f"""
import sys
from cli import main
def run(*words):
    print("status", main([*words, "--catalog", {str(catalog)!r}]), flush=True)
run("prompts", {str(text)!r})
run("prompts", {str(text)!r}, "--top-k", "5")
run("score", {str(text)!r})
print("torch" in sys.modules)
run("check", "far")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    lines = done.stdout.splitlines()
    assert "Far away." in done.stdout
    assert [line for line in lines if line.startswith("status")] == ["status 0", "status 1", "status 1", "status 2"]
    assert lines[-2] == "False"
    for reason in ("does not take top_k", "no log-probabilities", "a checkup needs its tokenizer"):
        assert reason in done.stderr
    assert "Traceback" not in done.stderr
