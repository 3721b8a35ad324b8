"""Downloads, from a stand-in for the hub that serves the fixtures under the real names."""

from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from engines import Catalog, CheckpointError, LoadOptions, SourceError, load
from engines.loading import load_entry
from tests.support.hub import files_of, published
from tests.support.models import expected, greedy, save_transformers_model, text_of

QED = "qvx-o/QED-Base-v2"
ENTRIES = {
    "sam-z-1": ("sam-weights", "ckpt.weights.h5 config.json tokenizer.json"),
    "qed-base-v2": ("qed", "QED-Base-v2.pt config.json tok.model"),
    "aetheris": ("aetheris", "checkpoints/step_17000.pth config.yaml tokenizer.json"),
    "symbiogpt": ("symbio", "merges.txt symbio_best.pt vocab.json"),
    "vocabfusion": ("vocabfusion", "tokenizer/tokenizer.json vocabfusion_pythia160m_fused.pt"),
    "juliaslm": ("juliaslm-dense", "config.json juliaslm_weights.npz merges.txt vocab.json"),
    "juliaslm-svd": ("juliaslm-svd", "merges.txt svd_SVD-90_best.pt vocab.json"),
}
HUB_LAYOUTS = {"smollm2-360m": "llama", "smollm2-135m": "llama", "gpt2": "gpt2"}


def assert_speaks_as(engine, fixture):
    assert text_of(engine.stream(expected(fixture)["prompt"], greedy())) == expected(fixture)["greedy_text"]


def test_every_catalog_entry_is_covered_here():
    assert [entry.id for entry in Catalog.read()] == [*HUB_LAYOUTS, *ENTRIES]


@pytest.mark.parametrize("model_id", ENTRIES)
def test_a_catalog_entry_fetches_only_what_it_needs_and_then_works_offline(hub, model_id):
    fixture, needed = ENTRIES[model_id]
    hub.repositories = published(fixture)
    engine = load(model_id)
    assert engine.info.id == model_id
    assert_speaks_as(engine, fixture)
    hub.stop()
    assert_speaks_as(load(model_id), fixture)
    assert sorted(hub.downloads) == needed.split()


@pytest.mark.parametrize("model_id", HUB_LAYOUTS)
def test_a_transformers_repository_gives_up_only_its_safetensors(hub, model_id, tmp_path):
    save_transformers_model(tmp_path / "model", HUB_LAYOUTS[model_id])
    needed = {file.name: file.read_bytes() for file in (tmp_path / "model").iterdir()}
    others = dict.fromkeys(["pytorch_model.bin", "tf_model.h5", "onnx/model.onnx", "training_args.bin"], b"unused")
    hub.repositories = {Catalog.read()[model_id].source: needed | others}
    assert load(model_id).info.family == HUB_LAYOUTS[model_id]
    assert sorted(hub.downloads) == sorted(needed)


def test_the_family_of_any_repository_is_detected_and_a_file_can_be_named(hub):
    hub.repositories = published("sam-weights")
    files = hub.repositories["me/mine"] = files_of("sam-keras", "config.json", "tokenizer.json")
    files |= {"a.keras": b"other", "runs/b.keras": files_of("sam-keras", "model.keras")["model.keras"]}
    assert_speaks_as(load("me/mine:runs/b.keras"), "sam-keras")
    with pytest.raises(SourceError, match=r"several checkpoints: a\.keras, runs/b\.keras"):
        load("me/mine")
    with pytest.raises(SourceError, match=r"me/mine has no c\.keras"):
        load("me/mine:c.keras")


def test_a_borrowed_tokenizer_gains_sams_tokens_in_order(hub):
    hub.repositories = published("sam-weights")
    assert load("sam-z-1").encode("<|endoftext|><|im_start|><|im_end|><think><think/>") == [415, 416, 417, 418, 419]


def test_progress_counts_the_bytes(hub):
    hub.repositories, seen = published("qed"), []
    load_entry(Catalog.read()["qed-base-v2"], LoadOptions(backend="native"), seen.append, lambda size: None)
    size = len(hub.repositories[QED]["QED-Base-v2.pt"])
    assert ("QED-Base-v2.pt", size, size) in [(progress.detail, progress.done, progress.total) for progress in seen]
    assert seen[-1].stage == "compiling"


def test_each_refusal_of_the_hub_is_explained_and_a_later_try_succeeds(hub):
    with pytest.raises(SourceError, match=r"no public repository.*HF_TOKEN"):
        load(QED)
    hub.repositories, hub.gated = published("qed"), {QED}
    with pytest.raises(SourceError, match=r"is gated\. Accept its terms"):
        load(QED)
    hub.gated, hub.failure = set(), 500
    with pytest.raises(SourceError, match=r"answered 500"):
        load(QED)
    hub.failure = None
    assert_speaks_as(load(QED), "qed")


@pytest.mark.parametrize("failure", ["failure", "file_failure"])
@pytest.mark.parametrize(
    ("status", "advice"), [(401, "correct HF_TOKEN"), (403, "may read"), (429, "Wait"), (503, "Try again later")]
)
def test_a_hub_that_answers_is_not_called_unreachable(hub, failure, status, advice, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda seconds: None))  # its retries
    hub.repositories = published("qed")
    setattr(hub, failure, status)
    with pytest.raises(SourceError, match=f"^The hub answered {status} for .*{advice}"):
        load(QED)


def test_an_unreachable_hub_and_offline_mode_are_explained(hub, monkeypatch):
    hub.stop()
    with pytest.raises(SourceError, match=r"could not be reached.*Check the connection"):
        load(QED)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SourceError, match="HF_HUB_OFFLINE"):
        load(QED)


def test_a_damaged_or_partial_cache_is_mended_when_the_hub_is_there(hub, tmp_path):
    hub.repositories = published("qed")
    load(QED)
    (weights,) = (tmp_path / "hub-cache").rglob("QED-Base-v2.pt")
    weights.write_bytes(weights.read_bytes()[:1000])
    hub.failure = 500
    with pytest.raises(CheckpointError, match="truncated"):
        load(QED)
    hub.failure = None
    assert_speaks_as(load(QED), "qed")
    weights.with_name("tok.model").unlink()
    hub.failure = 500
    with pytest.raises(SourceError, match=r"cached copy.*tok\.model.*answered 500"):
        load(QED)
