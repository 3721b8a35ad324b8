"""Merges a LoRA adapter's tensors into its base's, in float32.

The result computes what the model did in training. PEFT's own merge does not where the head is tied to the embedding:
it adds an update of either to both.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor

from engines.errors import CheckpointError, UnsupportedError
from engines.files.adapter_settings import BASE_KEY, MERGE_IT, AdapterSettings
from engines.files.config import Config
from engines.files.weights import Weights, listed

_UPDATE = re.compile(
    r"(?P<module>.+)\.lora_(?:embedding_(?=[AB]$))?(?P<part>A|B|B\.bias|magnitude_vector)(?:\.weight)?"
)
_TOKEN_ROWS = ".token_adapter.trainable_tokens_delta"
_WRAPPERS = re.compile(r"\.(base_layer|original_module|modules_to_save|token_adapter)(?=\.)")
_IN_BLOCK = re.compile(r"\.\d+\.")
_HEADS = ("lm_head.weight", "embed_out.weight")  # transformers 5 gave GPT-NeoX's the first name, but not in its files
_TIE = "tie_word_embeddings"
_STORES_TRANSPOSED = ("gpt2", "gpt-sw3", "openai-gpt")  # their blocks' matrices are [in, out]


class Adapter:
    def __init__(self, name: str, tensors: Mapping[str, Tensor], settings: AdapterSettings) -> None:
        self.name, self.settings = name, settings
        self.updates: dict[str, dict[str, Tensor]] = defaultdict(dict)  # by module, then by part
        self.embeddings: set[str] = set()  # the updated modules that are look-ups
        self.token_rows: dict[str, Tensor] = {}  # by module
        self.replaced: dict[str, Tensor] = {}  # the base's own tensors, as training left them
        self.copies: dict[str, Tensor] = {}  # those of `modules_to_save`
        for key, tensor in tensors.items():
            key = key.removeprefix("base_model.model.")
            plain = _WRAPPERS.sub("", key)
            if match := _UPDATE.fullmatch(plain):
                self.updates[match["module"]][match["part"]] = tensor.float()
                self.embeddings |= {match["module"]} if ".lora_embedding_" in key else set()
            elif key.endswith(_TOKEN_ROWS):
                self.token_rows[key.removesuffix(_TOKEN_ROWS)] = tensor
            elif ".modules_to_save." in key or (key == plain and settings.is_copied(key.rpartition(".")[0])):
                self.copies[plain] = tensor
            else:
                self.replaced[plain] = tensor
        if not self.updates:
            raise CheckpointError(
                f"{name} holds no LoRA matrices, but {listed(list(tensors)) or 'no tensors'}. Save the adapter "
                "again, with save_pretrained()."
            )
        keys = (*self.updates, *self.token_rows, *self.replaced, *self.copies)
        self.reaches_tables = not all(map(_IN_BLOCK.search, keys))  # if so, it may resize or untie them

    def merged_into(self, base: Weights, config: Config) -> tuple[Weights, dict[str, object]]:
        """The weights, and the keys of the base's `config.json` that they change."""
        merge = _Merge(self, base, config)
        return Weights(f"{self.name}, merged into {base.name}", merge.tensors, {}), merge.changes


class _Merge:
    """Never writes into a tensor: a tied one has two names."""

    def __init__(self, adapter: Adapter, base: Weights, config: Config) -> None:
        self._adapter, self._base, self._config = adapter, base, config
        self.tensors = dict(base.tensors)
        self.changes: dict[str, object] = {}
        self._misfits: list[str] = []
        self._tables, tied = self._find_tables() if adapter.reaches_tables else ((), False)

        changed = self._replace(adapter.replaced)
        if tied:
            self._share(changed)
        changed = {self._set_token_rows(module, rows) for module, rows in adapter.token_rows.items()}
        if tied:
            self._share(changed)
        changed = self._replace(adapter.copies) | {self._update(*item) for item in adapter.updates.items()}
        if tied and adapter.settings.keeps_tie:
            self._share(changed)
        if self._tables:
            self._settle_tables(tied)
        if self._misfits:
            raise CheckpointError(
                f"{adapter.name} does not fit its base, {base.name}: {listed(self._misfits, '; ')}. Check that "
                f"`{BASE_KEY}` and the ranks in {adapter.settings.file} are those of its training."
            )

    def _find_tables(self) -> tuple[tuple[str, ...], bool]:
        """The keys of the embedding and the head, which a tied base gains here, and whether they are tied."""
        rows = self._config.integer("vocab_size")
        found = [
            key
            for key, tensor in self.tensors.items()
            if tensor.shape[:-1] == (rows,) and key not in _HEADS and not re.search(r"\.\d+\.|wpe|pos", key)
        ]
        if len(found) != 1:
            raise UnsupportedError(
                f"{self._adapter.name} may change the embedding or the head, and {self._base.name} does not show "
                f"which of its tensors those are. {MERGE_IT}"
            )
        head, may_tie = next((key for key in _HEADS if key in self._base), None), self._config.flag(_TIE, True)
        if head is None and not may_tie:
            raise self._base.refusal([f"{_HEADS[0]} is missing"])
        self.tensors.setdefault(head or _HEADS[0], self.tensors[found[0]])
        return (found[0], head or _HEADS[0]), may_tie and (head is None or self._base.same(found[0], head))

    def _share(self, changed: set[str | None]) -> None:
        """Give one table's change to the other, unless that has its own."""
        for source, target in (self._tables, self._tables[::-1]):
            if source in changed and target not in changed:
                self.tensors[target] = self.tensors[source]

    def _settle_tables(self, was_tied: bool) -> None:
        embedding, head = (self.tensors[key] for key in self._tables)
        if len(embedding) != len(head):
            self._misfits.append(f"it leaves {len(embedding):,} rows in the embedding and {len(head):,} in the head")
        self.changes = {"vocab_size": len(embedding)}
        if was_tied and not (embedding is head or embedding.float().equal(head.float())):
            self.changes[_TIE] = False
        elif was_tied and self._tables[1] not in self._base:
            del self.tensors[self._tables[1]]

    def _key(self, name: str) -> str | None:
        """The base's name for a tensor. Either side may lack the body's prefix, such as `transformer.`."""
        spellings = _HEADS if name in _HEADS else (name, name.partition(".")[2])
        found = [key for key in spellings if key in self.tensors]
        if not (found := found or [key for key in self.tensors if key.partition(".")[2] == name]):
            self._misfits.append(f"the base has no {name}")
        return next(iter(found), None)

    def _replace(self, tensors: Mapping[str, Tensor]) -> set[str | None]:
        changed: set[str | None] = set()
        for name, tensor in tensors.items():
            if (key := self._key(name)) is None:
                continue
            shape, resizable = self.tensors[key].shape, key in self._tables or key == "lm_head.bias"
            if tensor.shape != shape and not (resizable and tensor.shape[1:] == shape[1:]):
                self._misfits.append(f"{name} is {list(tensor.shape)}, not {list(shape)}")
            else:
                self.tensors[key] = tensor
                changed.add(key)
        return changed

    def _set_token_rows(self, module: str, rows: Tensor) -> str | None:
        if (key := self._key(f"{module}.weight")) is None:
            return None
        table, tokens = self.tensors[key].float().clone(), self._adapter.settings.trained_tokens(module)
        if rows.shape != (len(tokens), table.shape[1]) or not all(0 <= token < len(table) for token in tokens):
            self._misfits.append(f"`trainable_token_indices` does not fit {module}, which has {len(table):,} rows")
            return None
        table[tokens] = rows.float()
        self.tensors[key] = table
        return key

    def _update(self, module: str, parts: Mapping[str, Tensor]) -> str | None:
        if (key := self._key(f"{module}.weight")) is None:
            return None
        settings, stored = self._adapter.settings, self.tensors[key]
        if stored.dim() != 2 or not stored.is_floating_point() or stored.itemsize < 2:
            raise UnsupportedError(
                f"{self._adapter.name} adapts {module}, which is not a plain matrix but {list(stored.shape)} of "
                f"{stored.dtype}. {MERGE_IT}"
            )
        transposed = module in self._adapter.embeddings or (
            self._config.get("model_type") in _STORES_TRANSPOSED and key not in self._tables
        )
        weight = stored.T if transposed else stored  # [out, in]
        (outputs, inputs), rank, scale = weight.shape, settings.rank(module), settings.scale(module)
        wanted = {"A": [rank, inputs], "B": [outputs, rank]}
        wanted |= {"magnitude_vector": [outputs]} if settings.dora else {}
        wanted |= {"B.bias": [outputs]} if "B.bias" in parts else {}
        if (shapes := {part: list(tensor.shape) for part, tensor in parts.items()}) != wanted:
            self._misfits.append(f"{module} has {_spelled(shapes)}, not {_spelled(wanted)}")
            return None
        weight = weight.float().addmm(parts["B"], parts["A"], alpha=scale)
        if settings.dora:
            weight *= (parts["magnitude_vector"] / weight.norm(dim=1))[:, None]
        self.tensors[key] = weight.T.contiguous() if transposed else weight
        if "B.bias" in parts:
            if (bias := key.removesuffix("weight") + "bias") not in self.tensors:
                raise UnsupportedError(
                    f"{settings.config.name} sets `lora_bias`, but {module} has no bias in the base to merge that "
                    "into. Train the adapter without it."
                )
            self.tensors[bias] = self.tensors[bias].float() + scale * parts["B.bias"]
        return key


def _spelled(shapes: Mapping[str, list[int]]) -> str:
    return " and ".join(f"lora_{part} {shape}" for part, shape in sorted(shapes.items()))
