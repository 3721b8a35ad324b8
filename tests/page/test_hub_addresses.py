"""Adding a model by the address of its page, against the stand-in hub."""

import shutil

import pytest

from engines import Catalog, EngineError, ModelPool
from tests.support.hub import files_of
from tests.support.models import GOLDEN
from ui.workshop.additions import Addition

PAGE = "https://huggingface.co/owner/name"


@pytest.fixture
def add(hub):
    files = files_of("qed", "QED-Base-v2.pt", "tok.model", "config.json")
    hub.repositories = {"owner/name": files | {"old/step 1.pt": files["QED-Base-v2.pt"], "model.onnx": b"other"}}
    pool = ModelPool(Catalog.read())
    yield lambda source: Addition(pool, source).complete()
    pool.close()


@pytest.mark.parametrize(
    "address",
    [
        "owner/name/",
        "huggingface.co/owner/name",
        "www.huggingface.co/owner/name/",
        " 'HF.co/owner/name' ",
        f"{PAGE}.git",
        f"{PAGE}?library=transformers",
        f"{PAGE}#usage",
        f"{PAGE}/tree/main/",
        f"{PAGE}/discussions/3",
        f"{PAGE}/blob/main/README.md#L3",
        f"{PAGE}/resolve/main/config.json",
    ],
)
def test_an_address_adds_its_model(add, address):
    assert add(address).source == "owner/name"


@pytest.mark.parametrize(
    "ending",
    ["/blob/main/old/step%201.pt", "/resolve/main/old/step%201.pt?download=true", "?show_file_info=old%2Fstep+1.pt"],
)
def test_the_checkpoint_that_is_named_is_the_one_loaded(add, hub, ending):
    assert add(PAGE + ending).source == "owner/name:old/step 1.pt"
    assert [name for name in hub.downloads if name.endswith(".pt")] == ["old/step 1.pt"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        (f"{PAGE}/tree/step1000", "revision “step1000”"),
        (f"{PAGE}/blob/refs%2Fpr%2F1/QED-Base-v2.pt", "revision “refs/pr/1”"),
        (f"{PAGE}/commit/0a1b2c", "revision “0a1b2c”"),
        (f"{PAGE}/tree/main/old", "folder “old”"),
        (f"{PAGE}/blob/main/model.onnx", "model.onnx is not a checkpoint"),
        (f"{PAGE}/blob/main/absent.pt", "has no absent.pt"),
        ("https://huggingface.co/datasets/owner/name", "not the address of a model"),
        ("hf.co/owner", "not the address of a model"),
    ],
)
def test_nothing_else_is_loaded_in_place_of_what_is_named(add, hub, address, cause):
    with pytest.raises(EngineError, match=cause):
        add(address)
    assert not any(name.endswith(".pt") for name in hub.downloads)


@pytest.mark.parametrize("folder", ["owner/name/", "hf.co/owner/name"])
def test_a_folder_that_exists_stays_a_folder(add, hub, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(GOLDEN / "qed", folder, ignore=shutil.ignore_patterns("expected.*"))
    assert add(folder).source == str((tmp_path / folder).resolve())
    assert hub.downloads == []
