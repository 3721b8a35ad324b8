import pytest

from cli import main
from tests.page.conftest import browser, new_visitor, servers  # noqa: F401
from tests.support.hub import TOKEN


@pytest.fixture
def deploy(hub, monkeypatch, capsys):
    """Runs the command, and returns what it printed. Only here has a test a token, and only for the stand-in."""
    from huggingface_hub import HfApi, constants

    assert HfApi().endpoint == hub.url
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)  # its storage is another service
    monkeypatch.setenv("HF_TOKEN", TOKEN)

    def run(*arguments, name="ada/zoo", status=0):
        capsys.readouterr()
        found = main(["deploy", name, *map(str, arguments)])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err.splitlines()[-1] if status else printed.out

    return run
