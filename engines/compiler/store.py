"""Keeps what a compilation found on disk, for the next load and for the run's other checkpoints.

It holds no weights. The key covers every operation of the recorded pass with its sizes, the model's source files and
the compiler's, so an entry can only be found by the code that made it.
"""

import hashlib
import logging
import pickle
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import torch
from huggingface_hub import cached_assets_path

from engines.compiler.following.follow import follow
from engines.compiler.following.sketch import Sketch
from engines.compiler.recording.tape import Tape
from engines.compiler.subject import Subject

log = logging.getLogger(__name__)
_MOST_KEPT = 64
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))).digest()


class Store:
    def __init__(self, subject: Subject, tape: Tape) -> None:
        # A projection that starts at zero hides a fault behind it, so a check of such weights counts only for them.
        self._zeros = tuple(not weight.flatten()[:64].any() for weight in subject.module.parameters())
        sizes = repr((torch.__version__, np.__version__, subject.context_length, subject.whole_windows)).encode()
        self._name = hashlib.sha256(_DIGEST + subject.code + tape.digest() + sizes).hexdigest()
        self._sketches: dict[bytes, Sketch] = {}
        self._checked: set[tuple[bool, ...]] = set()
        with suppress(Exception):  # missing or damaged: it is made again
            self._sketches, self._checked = pickle.loads((_folder() / self._name).read_bytes())

    @property
    def is_checked(self) -> bool:
        return self._zeros in self._checked

    def sketch(self, tape: Tape) -> Sketch:
        if (key := tape.digest()) not in self._sketches:
            self._sketches[key] = follow(tape)
        return self._sketches[key]

    def save(self) -> None:
        """Call it once the program has passed its check."""
        try:
            if self.is_checked:
                (_folder() / self._name).touch()
                return
            with NamedTemporaryFile(dir=_folder(), delete=False) as file:
                pickle.dump((self._sketches, {*self._checked, self._zeros}), file)
            Path(file.name).replace(_folder() / self._name)
            for old in sorted(_folder().iterdir(), key=lambda path: path.stat().st_mtime)[:-_MOST_KEPT]:
                old.unlink()
        except OSError as error:
            log.warning("A compiled model is not cached (%s). Set HF_ASSETS_CACHE to a writable folder.", error)


def _folder() -> Path:
    return cached_assets_path("terrarium", "compiled")
