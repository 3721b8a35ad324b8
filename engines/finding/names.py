"""What training code tends to call its settings."""

import re

#: In order of preference.
CONTEXT = (
    *("context_length", "block_size", "max_seq_len", "max_position_embeddings", "n_positions", "n_ctx", "seq_len"),
    *("max_len", "maxlen", "max_seq_length", "sequence_length", "sequence_len", "seq_length", "context_len"),
    *("context_size", "ctx_len", "context", "max_context"),
)
CONFIG = re.compile(r"(\w+_)?(config|cfg|conf|args|params|hparams|hp|opt|opts|options|settings|c)")
CONFIG_CLASS = re.compile(r"\w*(config|cfg|args|arguments|params|parameters|settings|options)\w*", re.IGNORECASE)
HEADS = re.compile(r"((n|num)_?)?(attn_|attention_|q_|query_)?heads?(_count|_num)?", re.IGNORECASE)
OF_HEADS = re.compile(r".*head.*|d_?k|d_kv|.*kv.*", re.IGNORECASE)
ROTARY_BASE = re.compile(r"(rope|rotary)_(theta|base)|theta", re.IGNORECASE)
DEPTH = re.compile(r".*(layer|depth|blocks).*", re.IGNORECASE)
VOCABULARY = re.compile(r".*(vocab|tokens?$).*", re.IGNORECASE)
#: They change nothing that a model in eval mode predicts.
TRAINING_ONLY = re.compile(
    r".*(drop|learning_rate|weight_decay|lr_decay|warmup|batch_size|device|dtype|epochs|checkpointing|loss).*"
    r"|model_type|(\w+_)?lr|(max|total|eval|train|training|log)_(steps|iters)|seed",
    re.IGNORECASE,
)
_ACTIVATION = re.compile(r"(hidden_|mlp_|ffn?_)?act(ivation)?(_fn|_function|_type)?", re.IGNORECASE)


def same_setting(name: str, other: str) -> bool:
    """For those that are spelled in many ways and leave no trace in the shapes."""
    return any(pattern.fullmatch(name) and pattern.fullmatch(other) for pattern in (HEADS, ROTARY_BASE, _ACTIVATION))
