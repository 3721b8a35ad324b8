"""What the name of a tokenizer class means to `transformers`, which keeps these facts in code and not in the folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from engines.files.config import Config


@dataclass(frozen=True)
class TokenizerClass:
    tokens: Mapping[str, str] = field(default_factory=dict)  # unless the settings name others
    spaces: Literal["bytes", "pieces"] | None = None  # how it takes `add_prefix_space`, if it does
    always_starts: bool = False
    # For a vocabulary that comes without a tokenizer.json:
    composes: bool = False  # Unicode's NFC
    words: str | None = None  # the pattern that cuts text into words, if it is not GPT-2's


_END = "<|endoftext|>"
_GPT2 = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END)
_LLAMA = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_ROBERTA = _LLAMA | {"sep_token": "</s>", "pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>"}
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PLAIN = TokenizerClass()
CLASSES = {
    **dict.fromkeys(("", "PreTrained", "TokenizersBackend"), PLAIN),
    **dict.fromkeys(("Llama", "CodeLlama"), TokenizerClass(_LLAMA, "pieces")),
    **dict.fromkeys(("GPT2", "CodeGen"), TokenizerClass(_GPT2, "bytes")),
    **dict.fromkeys(("Roberta", "Bart"), TokenizerClass(_ROBERTA, "bytes", always_starts=True)),
    "GPTNeoX": TokenizerClass(_GPT2 | {"pad_token": "<|padding|>"}, "bytes", composes=True),
    "Qwen2": TokenizerClass(
        dict.fromkeys(("eos_token", "unk_token", "pad_token"), _END), "bytes", composes=True, words=_QWEN_WORDS
    ),
    "Gemma": TokenizerClass({f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")}),
}
_MODEL_TYPES = {
    "GPT2": "codegen dbrx gpt2 gpt_neo gptj jais2 opt phi starcoder2",
    "GPTNeoX": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
    "Qwen2": "qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next",
    "Gemma": "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma",
    "TokenizersBackend": "ernie4_5 ernie4_5_moe flex_olmo glm glm4 glm4_moe gpt_bigcode granite granitemoe "
    "granitemoehybrid granitemoeshared hyperclovax internlm3 jamba minicpm3 ministral ministral3 mistral mixtral "
    "modernbert-decoder nemotron olmo2 olmo3 persimmon phi3 phimoe stablelm",
}


def declared_class(settings: Config, config: Config) -> str:
    """`Llama` for LlamaTokenizerFast, and empty if the folder names no class."""
    name = str(settings.get("tokenizer_class") or config.get("tokenizer_class", ""))
    return name.removesuffix("Fast").removesuffix("Tokenizer")


def class_in_use(declared: str, config: Config, *, whole: bool) -> str:
    """Some architectures overrule the folder. The plain class knows no rules, so it needs a `whole` tokenizer."""
    model_type = config.get("model_type")
    usual = next((name for name, types in _MODEL_TYPES.items() if model_type in types.split()), "")
    overrules = model_type == "qwen2" or (usual == "TokenizersBackend" and whole)
    return usual if overrules or not declared or (declared == "PreTrained" and not whole) else declared
