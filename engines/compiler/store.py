"""Keeps what a compilation found on disk, for the next load and for the run's other checkpoints.

It holds no weights. The key covers every operation of the recorded pass with its sizes, the model's source files and
the compiler's, so an entry can only be found by the code that made it.
"""

import hashlib
import logging
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import torch
from huggingface_hub import constants

from engines.compiler.following.follow import follow
from engines.compiler.following.sketch import Sketch
from engines.compiler.ir import Node
from engines.compiler.recording.tape import Tape
from engines.compiler.subject import Subject

log = logging.getLogger(__name__)
_MOST_KEPT = 64
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))).digest()


@dataclass
class Found:
    sketches: dict[bytes, Sketch] = field(default_factory=dict)  # by the digest of a tape
    recorded_length: int = 0  # the longest that could be
    checked: dict[bytes, int] = field(default_factory=dict)  # by `checked_as`: the longest text that it is good for


class Store:
    def __init__(self, subject: Subject, tape: Tape) -> None:
        facts = repr((torch.__version__, np.__version__, subject.context_length)).encode()
        self._name = hashlib.sha256(_DIGEST + subject.code + tape.digest() + facts).hexdigest()
        self.found = Found()
        with suppress(Exception):  # missing or damaged: it is made again
            self.found = pickle.loads((_folder() / self._name).read_bytes())
        self._checks = len(self.found.checked)

    def sketch(self, tape: Tape) -> Sketch:
        if (key := tape.digest()) not in self.found.sketches:
            self.found.sketches[key] = follow(tape)
        return self.found.sketches[key]

    def save(self) -> None:
        try:
            if len(self.found.checked) == self._checks:
                (_folder() / self._name).touch()
                return
            _folder().mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=_folder(), delete=False) as file:
                pickle.dump(self.found, file)
            Path(file.name).replace(_folder() / self._name)
            for old in sorted(_folder().iterdir(), key=lambda path: path.stat().st_mtime)[:-_MOST_KEPT]:
                old.unlink()
        except OSError as error:
            log.warning("A compiled model is not cached (%s). Set HF_ASSETS_CACHE to a writable folder.", error)


def checked_as(subject: Subject, nodes: Sequence[Node]) -> bytes:
    """Equal for programs that one thorough check covers. A projection that is still zero hides a fault behind it."""
    zeros = [not weight.flatten()[:64].any() for weight in subject.module.parameters()]
    shapes = [(node.kind, node.width, node.kind == "attend" and node.detail.window) for node in nodes]
    return hashlib.sha256(repr((zeros, shapes)).encode()).digest()


def _folder() -> Path:
    return Path(constants.HF_ASSETS_CACHE, "terrarium", "compiled")
