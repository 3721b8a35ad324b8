"""A GGUF file, as the folder that it was converted from."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf

from engines.cached import cached
from engines.files import manifest
from engines.files.gguf_network import GgufNetwork
from engines.files.gguf_reader import read_gguf, read_tensor
from engines.files.gguf_text import GgufText
from engines.files.model_files import ModelFiles
from engines.files.sources import Source, T, require_memory
from engines.files.stamps import Stamp, require_unchanged, stamp
from engines.files.views import View, ViewedFiles
from engines.files.weights import Weights

_DERIVED = {
    "config.json": "metadata",
    "generation_config.json": "metadata",
    "tokenizer_config.json": "metadata",
    "tokenizer.json": "vocabulary",
}


class GgufView(View):
    """Of the files beside it, which may be another model's, only `terrarium.toml` and what that names are seen."""

    def __init__(self, own: Source, file: str, tokenizer: str | None) -> None:
        stated = [tokenizer, tokenizer.removesuffix("vocab.json") + "merges.txt"] if tokenizer else []
        beside = [name for name in (file, manifest.manifest_name(own) or manifest.NAME, *stated) if own.has(name)]
        self._file, self._derived = file, _DERIVED.keys() - beside
        places = dict.fromkeys(self._derived, (own, file)) | {name: (own, name) for name in beside}
        super().__init__(own, places, [file])
        self.stamp: Stamp | None = None  # from before its metadata was read

    def describe(self, name: str) -> str:
        file = super().describe(name)
        return f"the {_DERIVED[name]} of {file}" if name in self._derived else file

    def read(self, name: str, reader: Callable[[Path], T]) -> T:
        if name not in self._derived:
            return super().read(name, reader)

        def read_derived(_: Path) -> T:
            with TemporaryDirectory() as folder:  # readers take a path
                (path := Path(folder, name)).write_text(self._derive(name), "utf-8")
                return reader(path)

        return super().read(name, read_derived)

    @cached
    def contents(self) -> tuple[GgufNetwork, GgufText, str]:
        """The last is the file's quantisation, by name."""
        own, file = self.own, self._file
        name, self.stamp = own.describe(file), stamp(own.path(file))
        metadata, tensors = own.read(file, read_gguf)
        network = GgufNetwork(name, metadata, tensors, lambda tensor: own.read(file, partial(read_tensor, tensor)))
        return network, GgufText(name, metadata), _quantisation(metadata, tensors)

    def _derive(self, name: str) -> str:
        network, text, _ = self.contents
        if name == "tokenizer.json":
            return text.tokenizer()
        if name == "config.json":
            return json.dumps(network.config() | text.token_ids())
        return json.dumps(text.tokenizer_config() if name == "tokenizer_config.json" else text.generation_config())


class GgufFiles(ViewedFiles):
    source: GgufView

    def __init__(self, opened: ModelFiles) -> None:
        super().__init__(opened, GgufView(opened.source, opened.checkpoint, opened.manifest.tokenizer))

    @cached
    def weights(self) -> Weights:
        self.fetch_checkpoint()
        network, _, quantisation = self.source.contents
        name = f"{self.source.describe(self.checkpoint)} (GGUF, {quantisation})"
        require_memory(name, network.expanded_bytes)
        weights = Weights(name, network.tensors(), {})
        require_unchanged([self.source.stamp])
        return weights


def _quantisation(metadata: dict[str, Any], tensors: list[gguf.ReaderTensor]) -> str:
    """The name of its recipe, such as Q4_K_M, or else the types of its tensors."""
    recipes = {recipe.value: recipe.name.partition("_")[2] for recipe in gguf.LlamaFileType}
    kinds = sorted({tensor.tensor_type.name for tensor in tensors})
    return recipes.get(metadata.get("general.file_type")) or " and ".join(kinds)
