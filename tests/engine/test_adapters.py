"""LoRA adapters, against what PEFT computes without merging them."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from engines import Catalog, CheckpointError, SourceError, UnsupportedError, load
from tests.space.conftest import deploy  # noqa: F401
from tests.space.running import unpack
from tests.support.models import edit_json, greedy, save_transformers_model
from tests.support.scripted import byte_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
IDS = list(b"Once upon a time")
TIED = {"tie_word_embeddings": True}


def train(folder, base, model, rows=None, **settings):
    """Save an adapter whose every trained tensor has moved, and return its logits."""
    import peft

    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    model.name_or_path = str(base)
    settings = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | settings
    tuned = peft.get_peft_model(model, peft.LoraConfig(**settings)).eval()
    with torch.no_grad():
        for parameter in filter(lambda parameter: parameter.requires_grad, tuned.parameters()):
            parameter.add_(0.1 * torch.randn_like(parameter))
        tuned.save_pretrained(folder)
        return tuned(torch.tensor([IDS])).logits[0].numpy()


def assert_gives(source, want, **options):
    engine = load(source, backend="torch", device="cpu", **{"compile": False, **options})
    np.testing.assert_allclose(engine.logits(IDS), want[:, : engine.logits(IDS[:1]).shape[1]], atol=2e-4)
    return engine


def prompt_of(source):
    engine = load(source, backend="torch")
    return engine.info.chat_template, engine.encode("<|im_end|>")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    want = train(root / "lora", root / "base", save_transformers_model(root / "base", "llama"))
    edit_json(root / "lora/adapter_config.json", base_model_name_or_path="base")
    return root, want


@pytest.fixture
def lora(trained, tmp_path):
    """An adapter, which names the `base` beside it."""
    return shutil.copytree(trained[0], tmp_path / "work") / "lora"


def on_hub(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


PATTERNS = {
    "rank_pattern": {"q_proj": 2, r"^model\.layers\.1\.mlp\.up_proj": 6},
    "alpha_pattern": {"0.mlp.up_proj": 20},
}
CASES = {
    "scales": ("llama", {}, {"use_rslora": True, **PATTERNS}),
    "dora": ("qwen3", {}, {"use_dora": True, "target_modules": ["embed_tokens", "q_proj", "down_proj"]}),
    "biases": ("qwen2", {}, {"bias": "all", "lora_bias": True, "target_modules": ["k_proj"]}),
    "transposed": ("gpt2", {}, {"use_dora": True, "target_modules": ["c_proj", "wpe", "lm_head"]}),
    "embedding of a tied base": ("llama", TIED, {"target_modules": ["embed_tokens"]}),
    "tied updates": ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved head": ("llama", TIED, {"modules_to_save": ["lm_head", "input_layernorm"]}),
    "tied copies": ("llama", TIED, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "resized": ("gpt2", {}, {"rows": 280}),
    "resized and saved": ("llama", TIED, {"rows": 280, "modules_to_save": ["embed_tokens"]}),
    "some tokens": ("llama", TIED, {"rows": 280, "trainable_token_indices": [110, 32, 275]}),
    "no family": ("gpt_neox", {"tie_word_embeddings": False}, {"rows": 280, "modules_to_save": ["lm_head"]}),
    "no family, untied": ("gpt_neox", TIED, {"target_modules": ["embed_in", "dense"]}),
}


@pytest.mark.parametrize(("model_type", "sizes", "settings"), CASES.values(), ids=CASES)
def test_logits_are_pefts(model_type, sizes, settings, tmp_path):
    model = save_transformers_model(tmp_path / "base", model_type, **sizes)
    assert_gives(tmp_path / "lora", train(tmp_path / "lora", tmp_path / "base", model, **settings))


def test_a_bfloat16_base_without_its_prefix_is_merged_in_float32(tmp_path):
    model = save_transformers_model(tmp_path / "base", "gpt2").bfloat16()
    tensors = {key: tensor.clone() for key, tensor in model.transformer.state_dict().items()}
    save_file(tensors, tmp_path / "base/model.safetensors")
    assert_gives(tmp_path / "lora", train(tmp_path / "lora", tmp_path / "base", model.float()))


def test_a_trainers_run_offers_each_adapter(lora, trained):
    step = shutil.copytree(lora, lora.parent / "step")
    torch.save(load_file(step / "adapter_model.safetensors"), step / "adapter_model.bin")
    (step / "adapter_model.safetensors").unlink()
    step.rename(lora / "checkpoint-20")
    edit_json(lora / "adapter_config.json", lora_alpha=1)
    catalog = Catalog.read().with_first([lora])
    assert (catalog.default.checkpoint, catalog["lora@20"].step) == ("adapter_model.safetensors", 20)
    assert_gives(lora / "checkpoint-20", trained[1])
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (lora / name).unlink()
    assert_gives(lora, trained[1])


def test_text_comes_from_the_adapter_before_the_base(lora):
    base = lora.parent / "base"
    template, ids = prompt_of(base)
    assert prompt_of(lora) == (template, ids)
    tokenizer = json.loads(byte_tokenizer().to_str().replace("<|im_end|>", "<|done|>"))
    (lora / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert prompt_of(lora) == (template, list(b"<|im_end|>"))

    (base / "chat_template.jinja").write_text("{{ 'a file' }}")
    (base / "terrarium.toml").write_text("template = \"{{ 'stated' }}\"\ncontext_length = 50")
    (lora / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ 'tuned' }}"}))
    info = load(lora, backend="torch").info
    assert (info.chat_template, info.context_length) == ("{{ 'tuned' }}", 50)
    (lora / "terrarium.toml").write_text("context_length = 60")
    assert load(lora, backend="torch").info.context_length == 60


def test_a_base_on_the_hub_is_found_and_an_adapter_there_cannot_name_a_folder(lora, trained, hub, monkeypatch):
    hub.repositories["openai-community/gpt2"] = on_hub(lora.parent / "base")
    edit_json(lora / "adapter_config.json", base_model_name_or_path="gpt2")
    hub.repositories["ada/lora"] = on_hub(lora)
    assert_gives(lora, trained[1])
    assert_gives("ada/lora", trained[1])
    edit_json(lora / "adapter_config.json", revision="step1000")
    with pytest.raises(UnsupportedError, match="`revision`"):
        load(lora)

    monkeypatch.chdir(lora.parents[1])
    for number, path in enumerate((str(lora.parent / "base"), "work/base")):
        edit_json(lora / "adapter_config.json", base_model_name_or_path=path)
        hub.repositories[f"ada/prying{number}"] = on_hub(lora)
        with pytest.raises(SourceError, match="may only name a base on the hub"):
            load(f"ada/prying{number}")


@pytest.mark.parametrize(("base", "cause"), [(None, "None is"), ("/gone/base", "not a folder"), ("a/b", "no public")])
def test_a_missing_base_gets_the_key_to_change(base, cause, lora, hub):
    edit_json(lora / "adapter_config.json", base_model_name_or_path=base)
    with pytest.raises(SourceError, match=f"{cause}.*`base_model_name_or_path` in adapter_config.json"):
        load(lora)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("task_type", "SEQ_CLS"),
        ("init_lora_weights", "pissa_niter_4"),
        ("layer_replication", [[0, 2], [1, 2]]),
        ("alora_invocation_tokens", [5]),
        ("use_next_years_variant", True),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(key, value, lora):
    edit_json(lora / "adapter_config.json", **{key: value})
    with pytest.raises(UnsupportedError, match=f"`{key}`.*merge_and_unload"):
        load(lora)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"r": 8}, r"has lora_A \[4, .* not lora_A \[8, "), ({"use_dora": True}, "lora_magnitude_vector")],
)
def test_settings_that_are_not_those_of_the_tensors_are_refused(change, complaint, lora):
    edit_json(lora / "adapter_config.json", **change)
    with pytest.raises(CheckpointError, match=complaint):
        load(lora)


def test_a_base_that_is_shallower_or_quantised_is_refused(lora):
    save_transformers_model(lora.parent / "base", "llama", num_hidden_layers=1)
    with pytest.raises(CheckpointError, match=r"the base has no model\.layers\.1"):
        load(lora)
    edit_json(lora.parent / "base/config.json", quantization_config={"load_in_4bit": True})
    with pytest.raises(UnsupportedError, match="is quantised"):
        load(lora)


def test_trust_in_an_adapter_does_not_reach_its_base(lora):
    base, marker = lora.parent / "base", lora / "marker"
    (base / "model.py").write_text(f"open({str(marker)!r}, 'w')\ndef build(): ...")
    with pytest.raises(UnsupportedError, match="its own code"):
        load(lora, trust_code=True)
    (base / "model.py").rename(base / "custom.py")
    edit_json(base / "config.json", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(UnsupportedError, match="its own code"):
        load(lora, trust_code=True)
    assert not marker.exists()


def test_whole_weights_beside_an_adapter_need_a_choice(lora, trained):
    shutil.copytree(lora.parent / "base", lora, dirs_exist_ok=True)
    with pytest.raises(SourceError, match="both a whole model"):
        load(lora)
    assert_gives(lora / "adapter_model.safetensors", trained[1])
    assert list(load(lora / "model.safetensors", backend="torch").stream(IDS, greedy(1)))


def test_deploy_packs_a_local_base_once_and_preloads_one_on_the_hub(lora, trained, deploy, hub, tmp_path):  # noqa: F811
    base = lora.parent / "base"
    edit_json(lora / "adapter_config.json", base_model_name_or_path=str(base))
    shutil.copytree(lora, lora / "checkpoint-20")
    (lora / "checkpoint-20/optimizer.pt").write_text("moments")
    deploy("--model", lora)
    files = hub.spaces["ada/zoo"].files
    assert sorted(name for name in files if name.endswith((".safetensors", ".pt"))) == [
        "models/base-base/model.safetensors",
        "models/lora/adapter_model.safetensors",
        "models/lora/checkpoint-20/adapter_model.safetensors",
    ]
    hub.repositories["ada/base"] = on_hub(base)
    shutil.rmtree(base)
    space = unpack({name: file for name, file in files.items() if name.startswith("models/")}, tmp_path / "space")
    assert_gives(space / "models/lora/checkpoint-20", trained[1])

    edit_json(lora / "checkpoint-20/adapter_config.json", base_model_name_or_path="ada/base")
    hub.repositories["ada/lora"] = on_hub(lora / "checkpoint-20")
    deploy("--model", "ada/lora")
    header = hub.spaces["ada/zoo"].files["README.md"].decode()
    assert "ada/lora adapter_config.json,adapter_model.safetensors\n" in header
    assert "ada/base config.json,generation_config.json,model.safetensors," in header
    assert "model.safetensors" not in hub.downloads
