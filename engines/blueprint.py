"""What a family makes of a model's files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from engines.layers import Network
from engines.settings import Sampling
from engines.text.chat_formats import ChatFormat, Continuation, Template, Transcript
from engines.text.tokenizer import Tokenizer


@dataclass(kw_only=True)
class Blueprint:
    architecture: str  # as the model's card shows it
    network: Network
    context_length: int
    tokenizer: Tokenizer
    stop_ids: Collection[int | None] = ()  # None is passed over, so a look-up that may fail can stand here
    template: Template | None = None  # None for a base model
    defaults: Sampling = field(default_factory=Sampling)
    reasoning_markers: tuple[str, str] | None = None
    start_id: int | None = None  # what came before each text in training, if that is known
    empty_prompt_id: int | None = None  # stands for an empty prompt, which is otherwise refused
    notes: tuple[str, ...] = ()

    @property
    def chat_formats(self) -> Mapping[str, ChatFormat]:
        if self.template:
            return {"template": self.template}
        return {"continue": Continuation(), "transcript": Transcript()}
