"""What a family makes of a model's files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from engines.errors import CheckpointError
from engines.files import manifest
from engines.files.model_files import ModelFiles
from engines.files.weights import listed
from engines.layers import Network
from engines.protocol import Origin
from engines.settings import Sampling
from engines.text.chat_formats import ChatFormat, Continuation, Template, Transcript
from engines.text.tokenizer import Tokenizer
from engines.text.turn_ends import turn_ends

if TYPE_CHECKING:
    from engines.foreign.model import ForeignModel


@dataclass(kw_only=True)
class Blueprint:
    architecture: str  # as the model's card shows it
    network: "Network | ForeignModel"
    context_length: int
    tokenizer: Tokenizer
    stop_ids: Collection[int | None] = ()  # None is passed over, so a look-up that may fail can stand here
    stop_strings: tuple[str, ...] = ()  # these end a reply whatever a request's own `stop` is
    template: Template | None = None  # None for a base model
    defaults: Sampling = field(default_factory=Sampling)
    reasoning_markers: tuple[str, str] | None = None
    start_id: int | None = None  # what came before each text in training, if that is known
    empty_prompt_id: int | None = None  # stands for an empty prompt, which is otherwise refused
    notes: tuple[str, ...] = ()
    origins: tuple[Origin, ...] = ()  # of its code, sizes and context, if they are not a family's

    @property
    def chat_formats(self) -> Mapping[str, ChatFormat]:
        if self.template:
            return {"template": self.template}
        return {"continue": Continuation(), "transcript": Transcript()}

    def completed(self, files: ModelFiles) -> "Blueprint":
        """Checked against the tokenizer, and with what the folder's `terrarium.toml` overrides."""
        stated, where, tokenizer = files.manifest, files.source.describe(manifest.NAME), self.tokenizer
        rows, template = self.network.vocab_size, stated.template or (self.template.source if self.template else "")
        # Gemma 3 and many fine-tunes have an image or padding token that the model has no row for, and never meets.
        spare = {token for text, token in tokenizer.special.items() if text not in template} - set(self.stop_ids)
        if tokenizer.size > rows and spare.issuperset(range(rows, tokenizer.size)):
            tokenizer.shrink(rows)
        if tokenizer.size > rows:
            raise CheckpointError(
                f"The tokenizer {tokenizer.name} is too large: it has {tokenizer.size:,} tokens, and the model's head "
                f"has room for {rows:,}. Put the tokenizer that it was trained with beside the checkpoint."
            )
        if (context := stated.context_length or self.context_length) > self.context_length:
            raise CheckpointError(f"`context_length` in {where} is more than the model's {self.context_length:,}.")
        # A stop that is not a special token is matched as text, since it may be part of longer tokens.
        named = [stop if isinstance(stop, int) else tokenizer.special.get(stop) for stop in stated.stop_tokens]
        texts = [str(stop) for stop, token in zip(stated.stop_tokens, named, strict=True) if token is None]
        stop_ids = [token for token in (*named, *self.stop_ids) if token is not None]
        start_id = self.start_id if stated.start_token is None else _state_start(tokenizer, stated.start_token, where)
        start = tokenizer.start if start_id is None else [start_id]
        ends = {"bos_token": start[:1], "eos_token": stop_ids[:1]}
        spellings = {name: tokenizer.decode(ids, keep_special=True) for name, ids in ends.items()}
        chat, markers = self.template, self.reasoning_markers
        if stated.template:
            known = {name: text for name, text in spellings.items() if text}
            chat = Template(stated.template, where, {**(chat.variables if chat else {}), **known})
            turn_ids, chat.stop = turn_ends(chat, tokenizer)
            stop_ids, markers = stop_ids + turn_ids, markers or chat.reasoning_markers
        if chat and stated.start_token is not None:
            chat.start = tokenizer.start
        return replace(
            self,
            reasoning_markers=markers,
            context_length=context,
            stop_ids=stop_ids,
            start_id=start_id,
            template=chat,
            stop_strings=(*texts, *self.stop_strings),
            defaults=stated.sampling.over(self.defaults),
            notes=(*self.notes, *files.notes),
        )


def _state_start(tokenizer: Tokenizer, stated: str | int | bool, where: str) -> int | None:
    token = tokenizer.token_id(stated) if isinstance(stated, str) else None if stated is False else stated
    if stated is not False and (token is None or not 0 <= token < tokenizer.size):
        known = f" Its special tokens are: {listed(list(tokenizer.special))}." if tokenizer.special else ""
        raise CheckpointError(f"`start_token` in {where} is {stated!r}, which is no token of {tokenizer.name}.{known}")
    tokenizer.start_with([] if token is None else [token], where)
    return token
