"""The host's own catalog, and what a source may be."""

import pytest

from engines import Catalog, ModelPool, SourceError
from tests.support.models import GOLDEN, copy_fixture

MINE = """
version = 1
[models.mine]
source = "qed"
aliases = ["old-name"]
reasoning_markers = ["[", "]"]
sampling = { temperature = 0.1, stop = ["."] }
"""


def written(folder, text):
    (folder / "models.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return folder / "models.toml"


def test_a_hosts_file_adds_to_the_catalog_or_replaces_it(tmp_path):
    copy_fixture("qed", tmp_path)
    catalog = Catalog.read(written(tmp_path, MINE))
    assert [entry.id for entry in catalog] == ["mine", *(entry.id for entry in Catalog.read())]
    with ModelPool(catalog).lease("old-name") as lease:
        info = lease.engine().info
    assert (info.id, info.reasoning_markers, info.defaults.temperature, info.defaults.top_k) == (
        "mine",
        ("[", "]"),
        0.1,
        50,
    )
    assert len(Catalog.read(written(tmp_path, "replace = true" + MINE))) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[models.a]\nsource = ", "cannot be read"),
        ("version = 2", "version 2"),
        ("[model.a]\nsource = 'a/b'", "unknown keys"),
        ("[models.a]\nname = 'A'", "needs a `source`"),
        ("[models.a]\nsource = 'a/b'\ntemperature = 1", "temperature"),
        ("[models.a]\nsource = 'a/b'\nsampling = { top_p = 2 }", "top_p must be"),
        ("[models.a]\nsource = 5", "must be a string"),
        ("replace = true", r"needs \[models"),
    ],
)
def test_a_bad_catalog_names_its_fault(text, cause, tmp_path):
    with pytest.raises(SourceError, match=cause):
        Catalog.read(written(tmp_path, text))


def test_the_hosts_sources_come_first_with_distinct_ids(tmp_path):
    sources = ["gpt2", GOLDEN / "qed", copy_fixture("qed", tmp_path), "HuggingFaceTB/SmolLM2-135M-Instruct", "a/b:c.pt"]
    ids = [entry.id for entry in Catalog.read().with_first(sources)]
    assert ids[:6] == ["gpt2", "qed", "qed-2", "smollm2-135m", "a/b:c.pt", "smollm2-360m"]
    assert Catalog.read().default.id == "smollm2-360m"


@pytest.mark.parametrize("source", ["", "smollm", "./no/such/folder"])
def test_an_unknown_source_lists_the_ids(source):
    with pytest.raises(SourceError, match="The ids are: smollm2-360m"):
        Catalog.read().resolve(source)
